"""Detecting the format of each input file. Input that could lose text silently is refused."""

import re
from collections.abc import Callable
from typing import NamedTuple

from charrnn.errors import CharRNNError, describe
from charrnn.readers.archives import Source, is_archive
from charrnn.readers.chats import is_whatsapp_chat
from charrnn.readers.decoding import declared_encoding
from charrnn.readers.formats import BY_EXTENSION, FORMATS, WITH_FIELD
from charrnn.readers.json import is_json_lines
from charrnn.readers.spec import Spec

_README_NAME = re.compile(r".*\.md|(read_?me|licen[cs]e|copying)\b.*")
# A file with one of these extensions holds text, so it is never skipped as binary.
_TEXT_EXTENSIONS = {".txt", ".md", ".doc", *BY_EXTENSION}
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*["{\[])')


class Detected(NamedTuple):
    source: Source
    format: str

    @property
    def kind(self) -> str:
        return FORMATS[self.format].kind

    @property
    def is_binary(self) -> bool:
        return FORMATS[self.format].binary


def detect_formats(
    sources: list[Source], spec: Spec, note: Callable[[str], None]
) -> list[Detected]:
    """Return the sources to read, with their formats. `note` is told which ones are skipped."""
    files, unreadable = [], []
    for source in sources:
        if name := _format_of(source, spec):
            files.append(Detected(source, name))
        else:
            unreadable.append(source)
    if unreadable:
        _check_can_skip(unreadable, files)
        note(f"Skipped these binary files: {describe([source.name for source in unreadable])}")

    if spec.field_flag or spec.chat:
        files = [Detected(source, WITH_FIELD.get(name, name)) for source, name in files]
    if not (spec.reads_raw or spec.format) and all(file.kind == "text" for file in files):
        files = [_as_table_if_field_given(file, spec) for file in files]
    files = _resolve_mixed_kinds(files, spec, note)
    members = [source for source, _ in files if source.member]
    if len(members) > 1:
        members.sort(key=lambda source: -source.stored_bytes)
        names = [source.member or "" for source in members]
        for source in members:
            source.all_members = names
    if files:
        _check_flags_apply(files, spec)
    return files


def _check_can_skip(unreadable: list[Source], files: list[Detected]) -> None:
    if any(file.format == "whatsapp" for file in files):  # It comes with any attachments.
        return
    for source in unreadable:
        if source.plain_name.suffix == ".doc":
            raise CharRNNError(
                f"{source.name} is in Word's old format. Save it as docx in Word or LibreOffice, "
                "or convert many files with `soffice --convert-to docx *.doc`."
            )
    if not files:
        raise CharRNNError(
            f"{unreadable[0].name} is a binary file: it has null bytes, or no raw text. Give its "
            "--format, save it as plain text, or give --encoding utf-16 or --encoding bytes."
        )
    for source in unreadable:
        if is_archive(source.name):
            problem = "is an archive inside an archive. Unpack the outer one"
        elif source.plain_name.suffix in _TEXT_EXTENSIONS:
            problem = "is a binary file that can't be read as text. Save it as UTF-8 text"
        else:
            continue
        raise CharRNNError(f"{source.name} {problem}, or choose the other files with --members.")


def _format_of(source: Source, spec: Spec) -> str | None:
    """Return None for a binary file that can't be read."""
    if spec.encoding == "bytes":
        return "text"
    head = source.head()
    source.encoding = declared_encoding(source, head, spec)
    name = spec.format if spec.format in FORMATS else _sniff_format(source, head, spec)
    if FORMATS[name].binary:
        return None if spec.reads_raw and FORMATS[name].kind == "rows" else name
    # Null bytes are normal in UTF-16 and UTF-32, and WordPad ends its RTF files with one.
    allows_nulls = b"\0" in "a".encode(source.encoding or spec.encoding) or name == "rtf"
    if b"\0" in head and not allows_nulls and not spec.allows_nulls:
        return None
    return "text" if spec.reads_raw else name


def _sniff_format(source: Source, head: bytes, spec: Spec) -> str:
    """Use the extension if it is known, and otherwise the first bytes of the file."""
    suffix = source.plain_name.suffix
    if suffix in BY_EXTENSION:
        return BY_EXTENSION[suffix]
    start = _decode_head(source, head, spec)
    if suffix == ".txt" and not spec.cut_flag and is_whatsapp_chat(source, start):
        return "whatsapp"
    candidates = {"": list(FORMATS), ".js": ["json"], ".doc": ["rtf", "html"]}.get(suffix, [])
    for name in candidates:
        if FORMATS[name].signature and re.match(FORMATS[name].signature, start):
            return name
    return "text"


def _decode_head(source: Source, head: bytes, spec: Spec) -> str:
    return head.decode(source.encoding or spec.encoding, "ignore").removeprefix("\ufeff")


def _as_table_if_field_given(file: Detected, spec: Spec) -> Detected:
    """With --field, a file without a known extension is read as a table. A field that is inherited
    from a model has this effect only on JSON, because any text would be accepted as CSV."""
    source = file.source
    if file.format != "text" or _README_NAME.fullmatch(source.plain_name.name):
        return file
    start = _decode_head(source, source.head(), spec)
    if not _JSON_START.match(start):
        is_xml = re.match(r"(?s)\s*<([?!]|\w.*(</\w+>|/>))", start)
        return Detected(source, "xml" if is_xml else "csv") if spec.field_flag else file
    if spec.fields or spec.label_field or spec.where:
        return Detected(source, "jsonl" if is_json_lines(start) else "json")
    source.note("it looks like JSON, but is read as plain text. --field reads one of its fields.")
    return file


def _resolve_mixed_kinds(
    files: list[Detected], spec: Spec, note: Callable[[str], None]
) -> list[Detected]:
    """Tables and plain text can be read together only if the text is cut into records."""
    tables = [file for file in files if file.kind != "text"]
    texts = [file for file in files if file.kind == "text"]
    if not tables or not texts:
        return files
    # An account export also holds private data, so no message suggests reading all of it.
    archives = {file.source.archive for file in tables} & {file.source.archive for file in texts}
    in_one_archive = any(archives) and not spec.members
    if spec.cuts_text and not (in_one_archive and spec.fields):
        return files
    skips_xml = not spec.fields and all(
        file.format == "xml" and file.source.member for file in tables
    )
    if skips_xml:
        names = describe([file.source.name for file in tables])
        note(f"Skipped these tables among continuous text. To read them, name only them: {names}")
        return texts
    table, text = tables[0].source, texts[0].source
    if not (table.member and text.member):
        raise CharRNNError(
            f"{table.name} holds records, but {text.name} is continuous text. Cut plain text with "
            "--records line, paragraph or file, or read everything as text with --records none."
        )
    raise CharRNNError(
        f"{table.archive or 'The folder'} mixes tables with other files. Choose with --members.\n"
        f"Tables: {_list_members(tables, spec)}. Others: {_list_members(texts, spec)}."
    )


def _list_members(files: list[Detected], spec: Spec) -> str:
    """The files that mention the field are listed first."""
    key = spec.fields[0].rpartition(".")[2].encode() if spec.fields else b""
    sources = sorted((file.source for file in files), key=lambda source: key not in source.head())
    return describe([source.member or source.name for source in sources], 8)


def _check_flags_apply(files: list[Detected], spec: Spec) -> None:
    first, kinds = files[0], {file.kind for file in files}
    is_read_as = f"{first.source.name} is read as {first.format}"
    field_flag = spec.field_flag
    if field_flag and kinds == {"text"}:
        raise CharRNNError(
            f"--{field_flag} is for tables, but {is_read_as}. Remove --{field_flag}."
        )
    # On a table, `--records line` changes nothing, and `--records file` joins the rows.
    fits_rows = spec.records == "file" or (spec.records == "line" and kinds == {"rows"})
    if spec.cut_flag and "text" not in kinds and not fits_rows:
        alternative = "" if first.is_binary else ", or add --format text"
        raise CharRNNError(
            f"--{spec.cut_flag} cuts plain text, but {is_read_as}, which already has records. "
            f"Remove --{spec.cut_flag}{alternative}."
        )
    if spec.encoding != Spec.encoding and all(file.is_binary for file in files):
        raise CharRNNError(
            f"--encoding can't apply: {is_read_as}, which has its own encoding. Remove --encoding."
        )
