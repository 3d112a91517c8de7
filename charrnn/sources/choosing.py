"""Which sources are read, and in which format. What would be a silent surprise is refused."""

import codecs
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from charrnn.errors import CharRNNError, describe
from charrnn.options import DataOptions
from charrnn.sources.archives import is_litter
from charrnn.sources.formats import BY_EXTENSION, FORMATS
from charrnn.sources.readers import gutenberg, whatsapp
from charrnn.sources.readers.json_lines import looks_like_json_lines
from charrnn.sources.source import Source, is_tar, is_zip

_ABOUT_THE_DATA = re.compile(r".*\.md|(read_?me|licen[cs]e|copying)\b.*")
# A file with one of these extensions holds text, so it is never skipped as binary.
_HOLDS_TEXT = {".txt", ".md", ".doc", ".odt", *BY_EXTENSION}
_V1_TABLES = re.compile(r".*\.([ct]sv|jsonl?|ndjson)|tweets?(-part\d+)?\.js")
_STARTS_AS_JSON = re.compile(r'\s*(\{\s*"|\[\s*["{\[])')


class Chosen(NamedTuple):
    source: Source
    format: str

    @property
    def gives(self) -> str:
        return FORMATS[self.format].gives


def choose(
    sources: list[Source], options: DataOptions, note: Callable[[str], None]
) -> list[Chosen]:
    formats = [_format_of(source, options) for source in sources]
    chosen = [Chosen(each, name) for each, name in zip(sources, formats, strict=True) if name]
    if binary := [each for each, name in zip(sources, formats, strict=True) if not name]:
        if not chosen:
            raise CharRNNError(
                f"{binary[0].name} is a binary file: it has zero bytes, or no raw text. Name its "
                "--format, save it as plain text, or give --encoding utf-16, or bytes."
            )
        if options.data_version >= 3 and "whatsapp" not in formats:  # A chat has attachments.
            _refuse_unread_text(binary)
        note(f"Passed over as binary, not text: {describe([source.name for source in binary])}")

    if not (options.reads_raw or options.format or any(each.gives != "text" for each in chosen)):
        chosen = [_table_if_asked(each, options) for each in chosen]
    chosen = _of_one_kind(chosen, options, note)
    members = [each.source for each in chosen if each.source.member]
    peers = [each.member or "" for each in sorted(members, key=lambda each: -each.stored_bytes)]
    for source in members if len(members) > 1 else []:
        source.peers = peers
    if chosen and not options.reads_as_v1:
        _refuse_ignored_flags(chosen, options)
    return chosen


def is_plain_text(path: Path, options: DataOptions) -> bool:
    """Whether every release reads it alike."""
    source, is_packed = Source.of(path), is_zip(path.name) or is_tar(path.name)
    if is_packed or source.compression or options.field or options.members or is_litter(source):
        return False
    is_book = gutenberg.is_mentioned(_start_of(source.head(), options))
    return _format_of(source, options) == "text" and not is_book


def _refuse_unread_text(binary: list[Source]) -> None:
    for source in binary:
        if is_zip(source.name) or is_tar(source.name):
            problem = "is an archive inside an archive. Unpack the outer one"
        elif source.plain_name.suffix in _HOLDS_TEXT:
            problem = "is a binary file that can't be read as text. Save it as UTF-8 text"
        else:
            continue
        raise CharRNNError(f"{source.name} {problem}, or choose the other files with --members.")


def _format_of(source: Source, options: DataOptions) -> str | None:
    """None for a binary file that we can't read."""
    if options.encoding == "bytes":
        return "text"
    head = source.head()
    name = options.format if options.format in FORMATS else _told_by(source, head, options)
    if FORMATS[name].binary:
        return None if options.reads_raw and FORMATS[name].gives == "rows" else name
    if b"\0" not in "a".encode(options.encoding):
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and not options.reads_as_v1:
            raise CharRNNError(
                f"{source.name} is UTF-16, not {options.encoding}. "
                "Give --encoding utf-16, or save it as UTF-8."
            )
        if b"\0" in head and name != "rtf" and options.data_dir is None:  # see readers/rtf.py
            return None
    return "text" if options.reads_raw else name


def _told_by(source: Source, head: bytes, options: DataOptions) -> str:
    """By the file's name, and where that says little, by its start."""
    suffix = source.plain_name.suffix
    if options.reads_as_v1:
        is_table = _V1_TABLES.fullmatch(source.plain_name.name)
        return BY_EXTENSION.get(suffix, "json") if is_table else "text"
    if suffix in BY_EXTENSION:
        return BY_EXTENSION[suffix]
    start = _start_of(head, options)
    if suffix == ".txt" and not options.cut_flag and whatsapp.is_chat(source, start, options):
        return "whatsapp"
    for name in {"": list(FORMATS), ".js": ["json"]}.get(suffix, []):
        if FORMATS[name].starts and re.match(FORMATS[name].starts, start):
            return name
    return "text"


def _start_of(head: bytes, options: DataOptions) -> str:
    encoding = "latin-1" if options.encoding == "bytes" else options.encoding
    return head.decode(encoding, "ignore").removeprefix("\ufeff")


def _table_if_asked(each: Chosen, options: DataOptions) -> Chosen:
    """A field makes a table of a file whose name doesn't tell. One that a model hands on does so
    only for JSON, since any text would pass for CSV."""
    source = each.source
    if each.format != "text" or _ABOUT_THE_DATA.fullmatch(source.plain_name.name):
        return each
    start = _start_of(source.head(), options)
    if not _STARTS_AS_JSON.match(start):
        return Chosen(source, "csv") if options.given & {"field", "label_field"} else each
    if options.field or options.label_field:
        return Chosen(source, "jsonl" if looks_like_json_lines(start) else "json")
    source.note("it looks like JSON, and is read as it stands. --field reads one of its fields.")
    return each


def _of_one_kind(
    chosen: list[Chosen], options: DataOptions, note: Callable[[str], None]
) -> list[Chosen]:
    tables = [each for each in chosen if each.gives != "text"]
    texts = [each for each in chosen if each.gives == "text"]
    if not tables or not texts:
        return chosen
    # An export holds much that is private beside what is wanted, so all of it is never advised.
    archives = {each.source.archive for each in tables} & {each.source.archive for each in texts}
    in_one_archive = any(archives) and not options.members and not options.reads_as_v1
    if options.cuts_text and not (in_one_archive and options.field):
        return chosen
    skips_workbooks = options.data_version < 3 and not (in_one_archive or options.field)
    if skips_workbooks and all(FORMATS[table.format].binary for table in tables):
        names = describe([each.source.name for each in tables])
        note(f"Passed over as tables among running text; name them alone to read them: {names}")
        return texts
    table, text = tables[0].source, texts[0].source
    if not (table.member and text.member):
        raise CharRNNError(
            f"{table.name} holds records, but {text.name} is running text. Cut plain text "
            "with --records line, paragraph or file, or read all as text: --records none."
        )
    raise CharRNNError(
        f"{table.archive or 'The folder'} mixes tables with other files. Choose with --members.\n"
        f"Tables: {_members(tables, options)}. Others: {_members(texts, options)}."
    )


def _members(chosen: list[Chosen], options: DataOptions) -> str:
    """Those that mention the field come first."""
    key = options.fields[0].rpartition(".")[2].encode() if options.fields else b""
    sources = sorted((each.source for each in chosen), key=lambda each: key not in each.head())
    return describe([each.member or each.name for each in sources], 8)


def _refuse_ignored_flags(chosen: list[Chosen], options: DataOptions) -> None:
    first, kinds = chosen[0], {each.gives for each in chosen}
    is_a = f"{first.source.name} is read as {first.format}"
    if (flag := options.given & {"field", "label_field"}) and kinds == {"text"}:
        raise CharRNNError(f"--{min(flag)} is for tables, but {is_a}. Leave it out.")
    # A table's rows are its lines already, and `file` joins them.
    fits_rows = options.records == "file" or (options.records == "line" and kinds == {"rows"})
    if options.cut_flag and "text" not in kinds and not fits_rows:
        raise CharRNNError(
            f"--{options.cut_flag} cuts plain text, but {is_a}, which gives records. "
            f"Leave it out{'' if FORMATS[first.format].binary else ', or add --format text'}."
        )
    if options.encoding != DataOptions.encoding and all(FORMATS[c.format].binary for c in chosen):
        raise CharRNNError(f"--encoding can't apply: {is_a}, which has its own. Leave it out.")
