"""The generation loop. It joins three parts that know nothing of each other:

- The network gives the logits of the next token, for each row of a batch.
- The constraints (constraints/) say which tokens may follow.
- The search decides which rows go on, and with which token. sampling.py samples each row on its
  own. particles.py has the default search, which resamples the rows, and beam search.

pipeline.py builds these parts from the flags. Shapes are written with B for the batch size and V
for the size of the vocabulary.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from charrnn.arrays import Floats, Ints
from charrnn.inference.network import Network, finite_logits


def generate(network: Network, search: "Search") -> Iterator[None]:
    """Run the search to its end, and yield after every step so that the caller can stream."""
    state = None
    while len(search.ids):
        if search.state is not state:  # The batch has changed its size.
            state = search.state
            step = network.step_fn(state)  # Each call updates the RNN's state in place.
        logits = finite_logits(step, search.ids)
        search.advance(logits)
        yield


def stream(network: Network, search: "Search") -> Iterator[str]:
    """Yield the text of a search for one sample as soon as it is final, in constant memory."""
    for _ in generate(network, search):
        if text := search.pop_final_text():
            yield text
    yield from (result.text for result in search.results() if result.text)


def complete(network: Network, search: "Search") -> list["Hypothesis"]:
    for _ in generate(network, search):
        pass
    return search.results()


class Search(ABC):
    ids: Ints  # [B]. These are the last tokens of the rows that are still running.
    state: Floats  # [layers, parts, B, H]. It does not include `ids` yet.

    @abstractmethod
    def advance(self, logits: Floats) -> None:
        """Choose the next `ids` from the logits [B, V], and the rows of `state` before them."""

    @abstractmethod
    def pop_final_text(self) -> str:
        """Return the text that later steps can't change. `results` then leaves it out."""

    @abstractmethod
    def results(self) -> list["Hypothesis"]: ...


class Hypothesis(NamedTuple):
    """The text that was generated after the prompt."""

    text: str
    log_prob: float  # It includes a record's end, and ignores temperature, filters and constraints.
    ended: bool  # This is false if the limit on tokens cut the text off.
    label: str | None = None
