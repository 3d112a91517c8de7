"""Beam search: the likeliest continuations, found by keeping the best few at every step."""

from collections.abc import Callable

import numpy as np

from charrnn.data.vocabulary import END, Vocabulary
from charrnn.inference.generation import Draft
from charrnn.inference.network import Network, log_softmax
from charrnn.inference.priming import Primed, without


def beam_search(
    network: Network,
    vocabulary: Vocabulary,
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
    for _ in range(most):
        log_probs = without(log_softmax(network.step(ids, state)), primed.banned)
        totals = (np.array([[draft.log_prob] for draft in beam]) + log_probs).ravel()
        # A parent has at most two children that end (END, and the stop text), so this is enough.
        best = np.argpartition(-totals, min(3 * width, len(totals) - 1))[: 3 * width]
        best = best[np.lexsort((best, -totals[best]))]
        next_beam, parents, tokens = list[Draft](), [], []
        for parent, token in zip(*np.divmod(best, len(vocabulary)), strict=True):
            log_prob = float(totals[parent * len(vocabulary) + token])
            if len(next_beam) == width or log_prob == -np.inf:
                break
            text = beam[parent].text + vocabulary.chars[token]
            if text.endswith((END, stop or END)):
                finished += filter(accepts, [Draft(text.removesuffix(END), log_prob, True)])
            else:
                next_beam.append(Draft(text, log_prob, False))
                parents.append(parent)
                tokens.append(token)
        beam, ids, state = (
            next_beam,
            np.array(tokens, np.intp),
            state.take(np.array(parents, np.intp), 2),
        )
        finished = _best(finished, wanted)
        # Longer is never likelier, so a beam that trails the finished ones can't catch up.
        if not beam or (len(finished) == wanted and finished[-1].log_prob >= beam[0].log_prob):
            return finished
    return _best([*finished, *filter(accepts, beam)], wanted)


def _best(drafts: list[Draft], count: int) -> list[Draft]:
    return sorted(drafts, key=lambda draft: -draft.log_prob)[:count]
