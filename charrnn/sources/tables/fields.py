"""Matching the name of a field, and saying which there are."""

from collections.abc import Iterable, Mapping, Sequence

from charrnn.errors import CharRNNError, describe
from charrnn.sources.source import Source

_MOST_LISTED = 20
_EXAMPLE_CHARS = 30


def matching(names: Iterable[str], wanted: str) -> list[str]:
    """The names that equal `wanted`; failing that, those that differ only in case or spacing."""
    alike = [name for name in names if folded(name) == folded(wanted)]
    return [name for name in alike if name == wanted] or alike


def folded(name: str) -> str:
    return name.strip().casefold()


def no_such_field(
    source: Source,
    wanted: str | None,
    flag: str,
    examples: Mapping[str, Sequence[str]],
    more: str = "",
) -> CharRNNError:
    problem = f"has no field {wanted!r} that holds text" if wanted else "has no field called text"
    if source.peers:
        more += f", or pick files with --members, from {describe(source.peers, 6)}"
    return CharRNNError(
        f"{source.name} {problem}. Choose one with {flag}{more}:\n{listed(examples)}"
    )


def listed(examples: Mapping[str, Sequence[str]]) -> str:
    """Each name with an example. Those with the most words come first."""

    def words(name: str) -> int:
        return sum(word.isalpha() for text in examples[name] for word in text[:200].split()[:20])

    def shown(name: str) -> str:
        text = " ".join(next((each for each in examples[name] if each.strip()), "")[:200].split())
        return f"{name!r} ({text[:_EXAMPLE_CHARS]}{'...' * (len(text) > _EXAMPLE_CHARS)})"

    names = sorted(examples, key=words, reverse=True)
    more = f", and {len(names) - _MOST_LISTED:,} more" * (len(names) > _MOST_LISTED)
    return ", ".join(map(shown, names[:_MOST_LISTED])) + more
