"""--max_quote: no sample may copy more than a given number of characters in a row."""

from charrnn.data.tokenizer import Tokenizer
from charrnn.inference.constraints.base import Constraint
from charrnn.inference.ngrams import NgramIndex


class MaxQuote(Constraint[str]):
    """Forbids the n-grams of an index, unless they end in text that the user has `typed`. The state
    is the last n characters of the sample."""

    flag, has_few_states = "--max_quote", False

    def __init__(self, ngrams: NgramIndex, tokenizer: Tokenizer, prompt: str, typed: str) -> None:
        self._ngrams, self._texts, self._typed = ngrams, tokenizer.output_texts, typed
        self.start = prompt[-ngrams.length :]

    def advance(self, state: str, token: int) -> str | None:
        for char in self._texts[token]:
            state = (state + char)[-self._ngrams.length :]
            if state[len(state) // 2 :] not in self._typed and state in self._ngrams:
                return None
        return state
