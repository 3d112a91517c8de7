"""Beam search: the likeliest continuations, found by keeping the best few at every step."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from charrnn.arrays import Floats
from charrnn.corpus.tokenizer import Tokenizer
from charrnn.inference.generation import Draft
from charrnn.inference.network import Network, finite_logits, log_softmax
from charrnn.inference.priming import Primed

if TYPE_CHECKING:
    from charrnn.inference.constraints.guide import Guide


def beam_search(
    network: Network,
    tokenizer: Tokenizer,
    primed: Primed,  # one row
    guide: "Guide | None",
    *,
    width: int,
    wanted: int,
    most: int,
    accepts: Callable[[Draft], bool],
) -> list[Draft]:
    """Up to `wanted` drafts of at most `most` tokens, the likeliest first."""
    ids, state, (label,) = primed.last_ids, primed.state, primed.labels
    beam, finished = [Draft("", 0.0, False, label)], list[Draft]()
    places = [guide.start] if guide else []
    for _ in range(0 if guide and guide.is_over(guide.start) else most):
        log_probs = tokenizer.allowed(log_softmax(finite_logits(network.step, ids, state)), ids)
        totals = np.array([[draft.log_prob] for draft in beam]) + log_probs
        promise = totals + list(map(guide.bias, places)) if guide else totals
        children, next_places = list[tuple[Draft, int, int]](), []
        for parent, token in _best_first(promise, 3 * width):
            if len(children) == width:
                break
            text, ended = beam[parent].text + tokenizer.readable([token]), token == tokenizer.end_id
            child = Draft(text, float(totals[parent, token]), ended, label)
            if guide:
                if not (place := guide.after(places[parent], token)):
                    continue
                if guide.hides(place):
                    child = beam[parent]
                if ended or (place.room and guide.is_over(place)) or guide.hides(place):
                    child = child._replace(ended=True)
                else:
                    next_places.append(place)
            if child.ended:
                finished += filter(accepts, [child])
            else:
                children.append((child, parent, token))
        finished, places = _best(finished, wanted), next_places
        if not children:
            return finished
        beam, parents, tokens = map(list, zip(*children, strict=True))
        ids, state = np.array(tokens), state.take(parents, axis=2)
        # Longer is never likelier, so a beam that trails the finished ones can't catch up.
        if len(finished) == wanted and finished[-1].log_prob >= _best(beam, 1)[0].log_prob:
            return finished
    return _best([*finished, *filter(accepts, beam)], wanted)


def _best_first(scores: Floats, usually_enough: int) -> Iterator[tuple[int, int]]:
    """The rows and columns of the finite scores. The rest are sorted only if they are asked for."""
    flat = scores.ravel()
    parted = np.argpartition(-flat, min(usually_enough, len(flat) - 1))
    for part in np.split(parted, [usually_enough]):
        part = part[np.isfinite(flat[part])]
        for at in part[np.lexsort((part, -flat[part]))].tolist():
            yield divmod(at, scores.shape[1])


def _best(drafts: list[Draft], count: int) -> list[Draft]:
    return sorted(dict.fromkeys(drafts), key=lambda draft: -draft.log_prob)[:count]
