"""The JSON exports of Facebook, Messenger and Instagram, which write each byte of a text's UTF-8
encoding as a character of its own."""

from collections.abc import Iterable, Iterator

from charrnn.errors import CharRNNError
from charrnn.sources.records import Record
from charrnn.sources.source import Source
from charrnn.sources.tables.paths import objects_in


def is_export(sample: object) -> bool:
    """Recognise a chat, or a list of posts or comments, by its keys."""
    if not isinstance(sample, dict):
        return any(map(_is_post_or_comment, objects_in([sample])))
    messages = objects_in([sample.get("messages")])
    is_chat = any({"sender_name", "timestamp_ms"} <= message.keys() for message in messages)
    return is_chat or any(map(_is_post_or_comment, objects_in(sample.values())))


def _is_post_or_comment(row: dict[str, object]) -> bool:
    if "timestamp" in row and isinstance(row.get("data"), list):  # Facebook
        return any("post" in item or "comment" in item for item in objects_in([row["data"]]))
    media = objects_in([row, row.get("media")])  # Instagram
    has_media = any({"uri", "creation_timestamp"} <= item.keys() for item in media)
    return has_media or "string_map_data" in row or "string_list_data" in row


def decoded(records: Iterable[Record], source: Source) -> Iterator[Record]:
    for text, line, label in records:
        try:
            yield Record(_decode(text), line, label and _decode(label))
        except UnicodeError as error:
            raise CharRNNError(
                f"{source.name} has the structure of a Facebook or Instagram export, but row "
                f"{line} isn't encoded like one. Give --verbatim to read the file as it is written."
            ) from error


def _decode(text: str) -> str:
    return text.encode("latin-1").decode()
