"""Beam search: the likeliest continuations, found by keeping the best few at every step."""

from collections.abc import Callable

import numpy as np

from charrnn.corpus.tokenizer import Tokenizer
from charrnn.inference.generation import Draft
from charrnn.inference.network import Network, log_softmax
from charrnn.inference.priming import Primed, without


def beam_search(
    network: Network,
    tokenizer: Tokenizer,
    primed: Primed,
    *,
    width: int,
    wanted: int,
    most: int,
    stop: str | None,
    accepts: Callable[[Draft], bool],
) -> list[Draft]:
    """Up to `wanted` drafts of at most `most` tokens, the likeliest first."""
    ids, state = primed.last_id, primed.state.copy()
    beam, finished = [Draft("", 0.0, False)], list[Draft]()
    banned = tokenizer.never_written
    for _ in range(most):
        log_probs = without(log_softmax(network.step(ids, state)), banned)
        totals = (np.array([[draft.log_prob] for draft in beam]) + log_probs).ravel()
        # Enough, since a parent has at most two children that end: as a record, and by --stop.
        best = np.argpartition(-totals, min(3 * width, len(totals) - 1))[: 3 * width]
        best = best[np.lexsort((best, -totals[best]))]
        next_beam, parents, tokens = list[Draft](), [], []
        for parent, token in zip(*np.divmod(best, len(tokenizer)), strict=True):
            log_prob = float(totals[parent * len(tokenizer) + token])
            if len(next_beam) == width or log_prob == -np.inf:
                break
            text = beam[parent].text + tokenizer.readable([token])
            if token == tokenizer.end_id or (stop and text.endswith(stop)):
                finished += filter(accepts, [Draft(text, log_prob, True)])
            else:
                next_beam.append(Draft(text, log_prob, False))
                parents.append(parent)
                tokens.append(token)
        beam, ids = next_beam, np.array(tokens, np.intp)
        state = state.take(np.array(parents, np.intp), axis=2)
        finished = _best(finished, wanted)
        # Longer is never likelier, so a beam that trails the finished ones can't catch up.
        if not beam or (len(finished) == wanted and finished[-1].log_prob >= beam[0].log_prob):
            return finished
    return _best([*finished, *filter(accepts, beam)], wanted)


def _best(drafts: list[Draft], count: int) -> list[Draft]:
    return sorted(drafts, key=lambda draft: -draft.log_prob)[:count]
