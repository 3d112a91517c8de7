"""The paths at which some nested values hold text."""

from collections import Counter
from collections.abc import Iterator

from charrnn.sources.tables.paths import EVERY, Path, flattened, is_text, objects_in

MOST_KEYS = 1000  # an object with so many has data for its keys
_MOST_NAMED_PARTS = 12  # and so does one with more objects or lists than this, and nothing else


def survey(values: list[object], path: Path = ()) -> Iterator[tuple[Path, list[str]]]:
    """Every path that leads to text, with some of that."""
    items = list(flattened(values))
    if texts := [
        str(each) for each in items if is_text(each) and not isinstance(each, bool | None)
    ]:
        yield path, texts[:100]
    by_key: dict[str, list[object]] = {}
    for each in objects_in(items):
        for key, inner in each.items():
            by_key.setdefault(key, []).append(inner)
    if _keys_are_data(by_key):
        by_key = {EVERY: [each for inner in by_key.values() for each in inner]}
    for key, inner in by_key.items():
        yield from survey(inner, (*path, key))


def _keys_are_data(by_key: dict[str, list[object]]) -> bool:
    """Such as the names of cards, or the numbers of rows."""
    if len(by_key) >= MOST_KEYS or (by_key and all(map(str.isdecimal, by_key))):
        return True
    values = [each for inner in by_key.values() for each in inner if each is not None]
    recur = len(values) > 1.5 * len(by_key)
    if recur or len(values) < 2 or {type(each) for each in values} not in ({dict}, {list}):
        return False
    inner = Counter(key for each in values if isinstance(each, dict) for key in each)
    shared = [
        key for key, count in inner.items() if 2 * count > len(values) and not key.isdecimal()
    ]
    return bool(shared) or (len(values) > _MOST_NAMED_PARTS and not any(map(str.isdecimal, inner)))
