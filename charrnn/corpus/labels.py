"""The labels of a corpus, while it is read."""

from charrnn.corpus.tokenizer import LABEL, label_key
from charrnn.errors import CharRNNError, describe
from charrnn.sources.limits import MAX_LABELS


class Labels:
    """In the text, one character marks each label: a lone surrogate, as for the other special
    tokens. A label is spelt as it first was."""

    def __init__(self) -> None:
        self._marks: dict[str, str] = {}  # by any spelling
        self._tokens: dict[str, str] = {}

    def mark_of(self, name: str) -> str:
        if name not in self._marks:
            if (key := label_key(name)) not in self._marks:
                self._marks[key] = self._new_mark(" ".join(name.split()))
            self._marks[name] = self._marks[key]
        return self._marks[name]

    def tokens_by_mark(self) -> dict[str, str]:
        return self._tokens

    def _new_mark(self, name: str) -> str:
        if len(self._tokens) == MAX_LABELS:
            examples = describe([token[1:40] for token in self._tokens.values()], 3)
            raise CharRNNError(
                f"There are more than {MAX_LABELS:,} labels, which is the limit: {examples}. "
                "A label should be a kind that many records share."
            )
        mark = chr(ord(LABEL) + 1 + len(self._tokens))
        self._tokens[mark] = LABEL + name.encode(errors="replace").decode()
        return mark
