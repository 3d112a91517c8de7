"""Which column or key of a table holds the text."""

from collections.abc import Sequence

from charrnn.errors import CharRNNError, describe


def matching(names: Sequence[str], wanted: str) -> list[str]:
    """The names that equal `wanted`; failing that, those that differ only in case or spacing."""
    exact = [name for name in names if name == wanted]
    return exact or [name for name in names if name.strip().casefold() == wanted.strip().casefold()]


def choose_fields(
    names: Sequence[str], text: str | None, label: str | None, place: str
) -> tuple[str, str | None]:
    chosen = _choose_field(names, label, place, "--label_field") if label else None
    return _choose_field([name for name in names if name != chosen], text, place, "--field"), chosen


def _choose_field(names: Sequence[str], wanted: str | None, place: str, flag: str) -> str:
    found = matching(names, wanted or "text")
    if wanted and not found:  # `full_text` finds `tweet.full_text`
        found = [name for name in names if matching([name.rpartition(".")[2]], wanted)]
    if not wanted and len(names) == 1:
        found = list(names)
    if len(found) == 1:
        return found[0]
    if found:
        raise CharRNNError(f"{place} has several fields that fit: {describe(found)}. Rename one.")
    problem = f"has no field {wanted!r}" if wanted else "has no field called text"
    raise CharRNNError(f"{place} {problem}. Choose one with {flag}: {describe(names, 40)}")
