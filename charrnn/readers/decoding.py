"""Turning a file's bytes into text, in the encoding that the file declares or the user gives."""

import codecs
import io
import re
from collections.abc import Iterator

from charrnn.errors import CharRNNError, describe
from charrnn.readers.archives import Source
from charrnn.readers.records import split_records
from charrnn.readers.spec import Spec

_COMMON_ENCODINGS = {
    "cp1252": "Western European",
    "mac_roman": "old Macs",
    "cp1250": "Central European",
    "cp1251": "Russian",
    "cp932": "Japanese",
    "gb18030": "Chinese",
    "big5": "Traditional Chinese",
    "cp949": "Korean",
}
_BOMS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# XML, HTML and RTF declare their encodings in these ways.
_DECLARATION = re.compile(
    rb"""\s*(?:<\?xml[^>]*?encoding\s*=|(?=<).*?<meta[^>]*?charset\s*=)["'\s]*([\w:.-]+)"""
    rb"|\s*\{\\rtf.*?\\ansi(cp)g(\d+)",
    re.IGNORECASE | re.DOTALL,
)


class DecodingError(CharRNNError):
    pass


def codec_for(charset: str) -> str | None:
    """Browsers and mail programs read many charsets as larger ones: iso-8859-1 means cp1252."""
    import webencodings

    known = webencodings.lookup(charset)
    if known and known.name.startswith(("utf-16", "replacement")):  # Mails use Python's meaning.
        known = None
    try:
        name = codecs.lookup(known.codec_info.name if known else charset).name
        if rb"\u0041".decode(name) == "A":  # Some codecs, such as zlib, are not for plain text.
            return None
    except (LookupError, ValueError):
        return None
    return "gb18030" if name == "gbk" else name


def declared_encoding(source: Source, head: bytes, spec: Spec) -> str | None:
    """A byte-order mark comes first, then --encoding, then the server, and then the content."""
    if bom := next(filter(head.startswith, _BOMS), None):
        return _BOMS[bom]
    found = _DECLARATION.match(re.sub(rb"(?s)<!--.*?-->", b"<>", head))
    charset = source.encoding or (b"".join(found.groups(b"")).decode() if found else "")
    if not charset or spec.encoding != Spec.encoding:
        return None
    codec = codec_for(charset)
    # A file that was saved again as UTF-8 often keeps its old declaration.
    return None if not codec or codec.startswith("utf") or _is_utf8(source) else codec


def check_same_encoding(sources: list[Source], encoding: str) -> None:
    """No value of --encoding reads both UTF-8 and another encoding without garbling one."""
    if len("\u4e00".encode(encoding, "ignore")) == 2:  # A few CJK characters can look like UTF-8.
        sources = [source for source in sources if source.stored_bytes > 20]
    verdicts = {source.name: _is_utf8(source) for source in sources if len(sources) > 1}
    odd = [name for name, is_utf8 in verdicts.items() if is_utf8 is False]
    if odd and any(verdicts.values()):
        raise CharRNNError(
            f"These files are not UTF-8, but the others are: {describe(odd, 5)}. Save them as "
            "UTF-8 in a text editor, or with `iconv -f cp1252 -t utf-8 OLD > NEW`, where cp1252 is "
            "their encoding. Then give no --encoding."
        )


def _is_utf8(source: Source) -> bool | None:
    """The result is None for ASCII, which is also valid in most other encodings."""
    try:
        chunks_are_ascii = set(map(str.isascii, codecs.iterdecode(source.blocks(), "utf-8")))
    except UnicodeError:
        return False
    return True if False in chunks_are_ascii else None


def decode(source: Source, spec: Spec) -> Iterator[str]:
    """Yield the text in chunks. Unless --verbatim is given, the byte-order mark is removed and all
    line endings become "\\n"."""
    if spec.encoding == "bytes":
        yield from (block.decode("latin-1") for block in source.blocks())
        return
    encoding = source.encoding or spec.encoding
    decoder = codecs.getincrementaldecoder(encoding)()
    newlines = io.IncrementalNewlineDecoder(decoder, translate=not spec.verbatim)
    bytes_read, at_start = 0, True
    try:
        for block in source.blocks():
            bytes_read += len(block)
            text = newlines.decode(block)
            if at_start and text and not spec.verbatim:
                text, at_start = text.removeprefix("\ufeff"), False
            yield text
        yield newlines.decode(b"", final=True)
    except UnicodeDecodeError as error:
        offset = bytes_read - len(error.object) + error.start
        others = (
            f"{name} ({language})"
            for name, language in _COMMON_ENCODINGS.items()
            if codecs.lookup(name).name != codecs.lookup(encoding).name
        )
        raise DecodingError(
            f"{source.name} is not {encoding}: byte 0x{error.object[error.start]:02x} on line "
            f"{_line_at(source, encoding, offset)} (offset {offset}).\n"
            f"Name its encoding with --encoding, such as {', '.join(others)}."
        ) from error
    except UnicodeError as error:
        raise CharRNNError(f"{source.name}: {error}. Give another --encoding.") from error


def _line_at(source: Source, encoding: str, offset: int) -> int:
    """This reads the file again, because counting lines while decoding would slow every file."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("ignore"), True)
    line = 1
    for block in source.blocks():
        line += decoder.decode(block[:offset], final=offset <= len(block)).count("\n")
        offset -= len(block)
        if offset <= 0:
            break
    return line


def read_lines(source: Source, spec: Spec) -> Iterator[str]:
    """Yield the lines without their line endings."""
    line_ending = r"\r?\n" if spec.verbatim else "\n"
    return split_records(decode(source, spec), line_ending, source.name)
