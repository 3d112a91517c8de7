"""Builders for minimal documents and workbooks."""

import io
import zlib

import openpyxl
import pypdf
from helpers import write, zipped
from pypdf.generic import DictionaryObject, NameObject, StreamObject


def epub(name, chapters, more=None):
    items = "".join(f'<item id="c{n}" href="{href}"/>' for n, href in enumerate(chapters))
    spine = "".join(f'<itemref idref="c{n}"/>' for n in range(len(chapters)))
    members = {
        "META-INF/container.xml": '<container><rootfile full-path="b/book.opf"/></container>',
        "b/book.opf": f"<package><manifest>{items}</manifest><spine>{spine}</spine></package>",
        **{f"b/{href.replace('%20', ' ')}": page for href, page in sorted(chapters.items())},
    }
    return zipped(name, members | (more or {}))


def pdf(name, pages, password=None, before=b"", to_unicode=None):
    writer = pypdf.PdfWriter()
    names = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Courier"}
    font = DictionaryObject({NameObject(key): NameObject(value) for key, value in names.items()})
    if to_unicode:
        mapping = StreamObject()
        mapping.set_data(f"begincmap 1 beginbfchar {to_unicode} endbfchar endcmap".encode())
        font[NameObject("/ToUnicode")] = writer._add_object(mapping)
    fonts = DictionaryObject({NameObject("/Font"): DictionaryObject({NameObject("/F"): font})})
    for text in pages:
        page, content = writer.add_blank_page(200, 200), StreamObject()
        content[NameObject("/Filter")] = NameObject("/FlateDecode")
        content.set_data(zlib.compress(before + f"BT /F 9 Tf 9 99 Td [({text})] TJ ET".encode()))
        page[NameObject("/Resources")] = fonts
        page[NameObject("/Contents")] = writer._add_object(content)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="RC4-128")
    writer.write(file := io.BytesIO())
    return write(name, file.getvalue())


def word_document(name, body, namespace="http://purl.oclc.org/ooxml/wordprocessingml/main"):
    link = '<Relationship Type="http://example.org/officeDocument" Target="/word/main.xml"/>'
    members = {
        "_rels/.rels": f"<Relationships>{link}</Relationships>",
        "word/main.xml": f'<document xmlns="{namespace}"><body>{body}</body></document>',
    }
    return zipped(name, members)


def odt(name, body):
    content = f'<content xmlns="urn:text"><body><text>{body}</text></body></content>'
    return zipped(name, {"content.xml": content})


def xlsx(name, **sheets):
    """Each sheet is a list of rows, or a dict from addresses such as A1 to values."""
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "hidden" else "visible"
        for address, value in rows.items() if isinstance(rows, dict) else ():
            sheet[address] = value
        for row in rows if isinstance(rows, list) else ():
            sheet.append(row)
    book.save(name)
    return name


def ods(name, rows):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    table = "".join(
        f"<table:table-row>{''.join(map(cell.format, r))}</table:table-row>" for r in rows
    )
    members = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest:manifest/>",
        "content.xml": f'<table:table table:name="a">{table}</table:table>',
    }
    return zipped(name, members)
