"""Beam search finds the most likely continuations by keeping the best few at every step."""

from collections.abc import Callable, Iterator

import numpy as np

from charrnn.arrays import Floats
from charrnn.data.tokenizer import Tokenizer
from charrnn.inference.constraints.base import Constraints, ConstraintState
from charrnn.inference.generate import Hypothesis, PrefillState
from charrnn.inference.numpy_model import Network, finite_logits, log_softmax


def beam_search(
    network: Network,
    tokenizer: Tokenizer,
    start: PrefillState,
    *,
    constraints: Constraints,
    width: int,
    num_results: int,
    max_tokens: int,
    accepts: Callable[[Hypothesis], bool],
) -> list[Hypothesis]:
    """Continue the one row of `start`. Return up to `num_results` texts, the most likely first."""
    ids, state, (label,) = start.last_ids, start.state, start.labels
    beam, constraint_states = [Hypothesis("", 0.0, False, label)], [constraints.start]
    finished: list[Hypothesis] = []
    if constraints.is_finished(constraints.start):
        max_tokens = 0

    for _ in range(max_tokens):
        log_probs = tokenizer.mask_logits(log_softmax(finite_logits(network.step, ids, state)), ids)
        totals = np.array([[hypothesis.log_prob] for hypothesis in beam]) + log_probs  # [beam, V]
        scores = totals
        if constraints:
            scores = totals + [constraints.logit_bias(row) for row in constraint_states]

        children: list[tuple[Hypothesis, ConstraintState, int, int]] = []
        for parent, token in _best_first(scores, sort_first=3 * width):
            if len(children) == width:
                break
            text = beam[parent].text + tokenizer.decode_output([token])
            child = Hypothesis(text, float(totals[parent, token]), token == tokenizer.end_id, label)
            child_state = constraint_states[parent]
            if constraints:
                if (advanced := constraints.advance(child_state, token)) is None:
                    continue
                child_state = advanced
                if constraints.is_terminator(child_state):
                    child = beam[parent]._replace(ended=True)
                elif child_state.tokens_left and constraints.is_finished(child_state):
                    child = child._replace(ended=True)
            if not child.ended:
                children.append((child, child_state, parent, token))
            elif accepts(child):
                finished.append(child)

        finished = _best(finished, num_results)
        if not children:
            return finished
        beam, constraint_states, parents, tokens = map(list, zip(*children, strict=True))
        ids, state = np.array(tokens), state.take(parents, axis=2)
        # More tokens only lower a probability, so a beam that is behind can never catch up.
        if len(finished) == num_results and finished[-1].log_prob >= _best(beam, 1)[0].log_prob:
            return finished
    return _best([*finished, *filter(accepts, beam)], num_results)


def _best_first(scores: Floats, sort_first: int) -> Iterator[tuple[int, int]]:
    """Yield the row and column of each finite score, from the highest to the lowest.

    The best `sort_first` scores are usually enough, so the rest are sorted only on demand.
    """
    flat = scores.ravel()
    partitioned = np.argpartition(-flat, min(sort_first, len(flat) - 1))
    for part in np.split(partitioned, [sort_first]):
        part = part[np.isfinite(flat[part])]
        for index in part[np.lexsort((part, -flat[part]))].tolist():
            yield divmod(index, scores.shape[1])


def _best(hypotheses: list[Hypothesis], count: int) -> list[Hypothesis]:
    distinct = dict.fromkeys(hypotheses)
    return sorted(distinct, key=lambda hypothesis: -hypothesis.log_prob)[:count]
