"""The known character that is nearest to an unknown one."""

import unicodedata
from collections.abc import Sequence

from charrnn.corpus.tokenizer import Tokenizer

# Beyond these, Unicode's own decompositions and cases say what is alike.
PLAIN_FORMS = {
    **dict.fromkeys("\u2018\u2019\u201a\u2039\u203a\u02bc`\u00b4", "'"),
    **dict.fromkeys("\u201c\u201d\u201e\u00ab\u00bb", '"'),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-"),
    "\t": " ",
    "\u3002": ".",
    "\u3001": ",",
}


def nearest(chars: Sequence[str], known: Sequence[str]) -> dict[str, str]:
    """For those of `chars` that have one: without its accent, in the other case, or plainer."""
    by_form: dict[str, list[str]] = {}
    for token in known:
        by_form.setdefault(_plain(token), []).append(token)
    return {
        char: min(alike, key=lambda token: token.isupper() != char.isupper())
        for char in chars
        if (alike := by_form.get(_plain(char)))
    }


def unknown_with_hints(chars: Sequence[str], tokenizer: Tokenizer, most: int = 12) -> str:
    """A short list for a message."""
    near = nearest(chars[:most], tokenizer.tokens)
    hints = [
        repr(char) + (f" (try {near[char]!r})" if char in near else "") for char in chars[:most]
    ]
    more = f" and {len(chars) - most:,} more" * (len(chars) > most)
    is_lower = any(map(str.isupper, near)) and not any(map(str.isupper, tokenizer.tokens))
    return " ".join(hints) + more + "; it has no capitals" * is_lower


def _plain(char: str) -> str:
    if len(char) > 1:
        return char
    return PLAIN_FORMS.get(char) or unicodedata.normalize("NFKD", char).casefold()[0]
