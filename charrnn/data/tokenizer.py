"""The tokenizer for characters and bytes, and the special tokens. For words, see words.py."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.errors import CharRNNError, describe
from charrnn.strings import label_key

# In a string, the special tokens are lone surrogates, which never occur in decoded text.
END = "\ud800"  # It ends a record.
UNKNOWN = "\ud801"  # It replaces the rare characters that --max_vocab excludes.
LABEL = "\ud802"  # With a name after it, it is the token that comes before a record's text.
SPELL = "\udfff"  # With a character after it, it is one token of a rare word that is spelt out.
_NAMES = {END: "<end>", UNKNOWN: "<unk>"}
_SPECIAL = END, UNKNOWN, LABEL, SPELL
_KINDS = {LABEL: "label", SPELL: "spell"}
_TOKEN_BY_NAME = {name: token for token, name in _NAMES.items()}

# Other similar characters are found through Unicode's decompositions and case folding.
PLAIN_FORMS = {
    **dict.fromkeys("\u2018\u2019\u201a\u2039\u203a\u02bc`\u00b4", "'"),
    **dict.fromkeys("\u201c\u201d\u201e\u00ab\u00bb", '"'),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-"),
    "\t": " ",
    "\u3002": ".",
    "\u3001": ",",
}


class Tokenizer:
    """Converts text to ids and back. With `records`, each text is a record that ends with END."""

    has_words = False

    def __init__(self, tokens: Iterable[str], records: bool = False) -> None:
        self.tokens, self.has_records = tuple(tokens), records
        self.ids = {token: index for index, token in enumerate(self.tokens)}
        if len(self.ids) < len(self.tokens) or not self.tokens or "" in self.ids:
            raise ValueError("the vocabulary is empty or has a repeated character")
        self.labels = tuple(token[1:] for token in self.tokens if token.startswith(LABEL))
        num_long_tokens = sum(len(token) != 1 for token in self.tokens)
        if not self.has_words and num_long_tokens != len(self.labels):
            raise ValueError("the vocabulary has an entry that is not one character")
        if records and END not in self.ids:
            raise ValueError("the vocabulary has no end-of-record token")

    @classmethod
    def from_names(cls, names: Iterable[str], records: bool = False) -> Self:
        return cls(map(_token_named, names), records)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The tokens as files and users see them: characters, "<end>", "<unk>", "<label NAME>"."""
        return tuple(map(_name_of, self.tokens))

    def __len__(self) -> int:
        return len(self.tokens)

    def encode(self, text: str) -> Ints:
        """Return the id of each token, or -1 for a token that is not in the vocabulary."""
        return self._id_by_code.take(code_points(text), mode="clip")

    def decode(self, ids: Ints | Sequence[int]) -> str:
        return "".join([self.tokens[index] for index in np.asarray(ids).tolist()])

    def decode_fast(self, ids: Ints) -> str:
        """Decode a long text quickly. A label becomes LABEL, without its name."""
        codes = code_points("".join(token[0] for token in self.tokens))
        return codes[ids].astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")

    def count_chars(self, ids: Ints) -> int:
        return ids.size

    def pieces(self, text: str) -> Sequence[str]:
        """Return the text of each id that `encode` returns."""
        return text

    def align_chunks(self, chunks: Iterable[str]) -> Iterable[str]:
        """Return the same text in chunks that end at token boundaries."""
        return chunks

    def mask_logits(self, logits: Floats, last_ids: Ints) -> Floats:
        """Set the logits [B, V] of the tokens that can't follow `last_ids` [B] to -inf."""
        if not self.banned_ids:
            return logits
        masked = logits.copy()
        masked[:, self._banned_array] = -np.inf
        return masked

    def decode_output(self, ids: Ints | Sequence[int]) -> str:
        """Decode generated ids for the user, without the END of a record."""
        return self.decode(ids).removesuffix(END)

    @cached_property
    def output_texts(self) -> list[str]:
        """The text that each id adds to a sample."""
        return [self.decode_output([index]) for index in range(len(self))]

    @cached_property
    def chars(self) -> list[str]:
        """The characters that occur in the tokens, without the special ones."""
        texts = (token.removeprefix(SPELL) for token in self.tokens)
        return list(dict.fromkeys("".join(text for text in texts if text[0] not in _SPECIAL)))

    def missing(self, text: str) -> list[str]:
        return [token for token in dict.fromkeys(text) if token not in self.ids]

    def with_end_tokens(self, text: str) -> str:
        """Put END before and after a record. Continuous text is returned unchanged."""
        return self.end_token + text + self.end_token

    @property
    def end_token(self) -> str:
        """END for a model of records, and an empty string for continuous text."""
        return END if self.has_records else ""

    @property
    def end_id(self) -> int | None:
        return self.ids[END] if self.has_records else None

    def start_ids(self, label: str | None = None) -> list[int]:
        """Return the ids that precede a text. A record starts after the previous record's END."""
        tokens = [END] if self.has_records else []
        if label:
            tokens.append(LABEL + label)
        return [self.ids[token] for token in tokens]

    def find_label(self, name: str) -> str:
        for label in self.labels:
            if label_key(label) == label_key(name):
                return label
        if not self.labels:
            raise CharRNNError("This model has no labels. Train with --label_field or --label_by.")
        known = describe(sorted(self.labels), 100)
        raise CharRNNError(f"This model has no label {name!r}. Its labels are: {known}")

    @cached_property
    def banned_ids(self) -> list[int]:
        """The ids that are never generated, which are all special tokens except END."""
        special = (index for index, token in enumerate(self.tokens) if token[0] in _SPECIAL)
        return [index for index in special if index != self.end_id]

    @cached_property
    def _banned_array(self) -> Ints:
        return np.array(self.banned_ids)

    @property
    def most_frequent(self) -> str:
        return next(token for token in self.tokens if token[0] not in _SPECIAL)

    def extended(self, other: Self) -> Self:
        """Add the tokens of `other`. Characters keep their ids, and the labels are replaced."""
        unlabelled = [token for token in self.tokens if not token.startswith(LABEL)]
        return type(self)(dict.fromkeys([*unlabelled, *other.tokens]), other.has_records)

    def ids_in(self, other: Self) -> Ints:
        """Return the id in `other` of each token in this vocabulary."""
        return np.array([other.ids[token] for token in self.tokens], np.int32)

    @cached_property
    def _id_by_code(self) -> Ints:
        codes = code_points("".join(token[0] for token in self.tokens))
        table = np.full(codes.max() + 2, -1, np.int32)  # Higher codes clip to the last entry.
        table[codes] = np.arange(len(codes))
        return table


def _name_of(token: str) -> str:
    return f"<{_KINDS[token[0]]} {token[1:]}>" if token[0] in _KINDS else _NAMES.get(token, token)


def _token_named(name: str) -> str:
    if named := re.fullmatch("<(label|spell) (.+)>", name, re.DOTALL):
        return (LABEL if named[1] == "label" else SPELL) + named[2]
    return _TOKEN_BY_NAME.get(name, name)


def code_points(text: str) -> Ints:
    return np.array([text]).view(np.uint32)[: len(text)]


def to_utf8(text: str) -> bytes:
    """Encode a text that may contain special tokens."""
    return text.encode("utf-8", "surrogatepass")


def record_hash(record: str) -> int:
    """Return a 64-bit hash. Model files store these hashes, so the function must never change."""
    digest = hashlib.blake2b(record.encode("utf-8", "surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def find_lookalikes(chars: Sequence[str], known: Sequence[str]) -> dict[str, str]:
    """Map characters to known ones that differ only in accent, case or typographic form."""
    by_form: dict[str, list[str]] = {}
    for token in known:
        by_form.setdefault(_plain_form(token), []).append(token)
    lookalikes = {}
    for char in chars:
        if similar := by_form.get(_plain_form(char)):
            same_case = [token for token in similar if token.isupper() == char.isupper()]
            lookalikes[char] = (same_case or similar)[0]
    return lookalikes


def describe_unknown(chars: Sequence[str], tokenizer: Tokenizer, limit: int = 12) -> str:
    """List unknown characters for an error message, with the known ones that look similar."""
    lookalikes = find_lookalikes(chars[:limit], tokenizer.tokens)
    text = " ".join(
        f"{char!r} (try {lookalikes[char]!r})" if char in lookalikes else repr(char)
        for char in chars[:limit]
    )
    if len(chars) > limit:
        text += f" and {len(chars) - limit:,} more"
    if any(map(str.isupper, lookalikes)) and not any(map(str.isupper, tokenizer.tokens)):
        text += "; it has no capitals"
    return text


def _plain_form(char: str) -> str:
    if len(char) > 1:
        return char
    return PLAIN_FORMS.get(char) or unicodedata.normalize("NFKD", char).casefold()[0]
