"""Extracting the text of books, web pages, documents and subtitles."""

import gzip
from pathlib import Path

import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from helpers import records_of, text_of, write, zipped
from made_files import epub, odt, pdf, word_document

from charrnn.readers import archives
from charrnn.readers.html import HTMLTextParser

HEADER = "The Project Gutenberg eBook of Tides\n\nTitle: Tides\n\n"
START = "*** START OF THE PROJECT GUTENBERG EBOOK TIDES,\nIN TWO PARTS ***\n\n\n"
END = "\n\n*** END OF THE PROJECT GUTENBERG EBOOK TIDES ***\n\nProject Gutenberg's licence.\n"
BOOK = "  The tide came in.\n\nIt went out.\n"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (HEADER + START + BOOK + END, BOOK),
        ((HEADER + START + BOOK + END).replace("\n", "\r\n").replace("OF THE", "OF THIS"), BOOK),
        (HEADER + START + BOOK + "\nEnd of Project Gutenberg's Tides\n" + END, BOOK),
        ((HEADER + START + BOOK * 2000 + END) * 2, BOOK * 4000),
        (HEADER + START + BOOK, BOOK),
        (HEADER + BOOK, HEADER + BOOK),
    ],
    ids=["new", "old", "two end marks", "two books", "no end", "a mere mention"],
)
@pytest.mark.parametrize("block", [777, 1 << 20])
def test_a_gutenberg_book_loses_its_header_and_licence(content, expected, block, monkeypatch):
    monkeypatch.setattr(archives, "BLOCK_BYTES", block)
    assert text_of(write("t.txt", content)) == expected


LICENCE = (
    "\n\n*** END OF THE PROJECT GUTENBERG EBOOK TIDES ***\n\nMade-up terms.\n\n"
    + "More terms, at some length.\n" * 600
    + "Ask us, to hear about\nnew eBooks.\n\n"
)
SMALL_PRINT = "Made-up terms.\n*END*THE SMALL PRINT! FOR PUBLIC DOMAIN ETEXTS*END*\n\n"
OLD_HEADER = "**The Project Gutenberg Etext of Tides**\n\n" * 2 + SMALL_PRINT
OLD_END = "\nEnd of Project Gutenberg's Tides, by\nA. Writer"
NOTE = "  A note of my own.\n\n\n"
OTHER = NOTE * 5000


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (HEADER + START + BOOK + LICENCE + OTHER, BOOK + OTHER),
        (HEADER + START + BOOK + END + OTHER, BOOK + OTHER),
        (HEADER + START + BOOK + OLD_END + LICENCE + NOTE, BOOK + NOTE),
        (NOTE + HEADER + START + BOOK + LICENCE, NOTE + BOOK),
        ((HEADER + START + BOOK + LICENCE + OTHER + "\ufeff") * 2, (BOOK + OTHER) * 2 + "\ufeff"),
        ((HEADER + START + BOOK + END + NOTE) * 2, (BOOK + NOTE) * 2),
        ((OLD_HEADER + BOOK + "End of Project Gutenberg's Tides\n" + NOTE) * 2, (BOOK + NOTE) * 2),
        (
            HEADER
            + START
            + BOOK
            + "*** END OF THE PROJECT GUTENBERG EBOOK ***\n"
            + SMALL_PRINT
            + NOTE,
            BOOK + NOTE,
        ),
    ],
    ids=["after", "short", "two ends", "before", "between", "close", "old", "small print last"],
)
@pytest.mark.parametrize("block", [7777, 1 << 20])
def test_text_around_a_gutenberg_book_is_kept(content, expected, block, monkeypatch):
    monkeypatch.setattr(archives, "BLOCK_BYTES", block)
    assert text_of(write("t.txt", content)).split("\n") == expected.split("\n")


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("<title>T</title><style>p {}</style><script>1 < 2</script><!-- c -->a", "a"),
        ("<h1>a</h1>\n<p>b\n  <em>c</em>d <b> e</b><p>f<br>\ng", "a\n\nb cd e\n\nf\ng"),
        ("<ul><li>a<li>b</ul><table><tr><td>c<td>d<tr><td>e</table>", "a\nb\n\nc d\ne"),
        ("a<pre>\n  b  c\n <i>d</i>\n</pre>e", "a\n\n  b  c\n d\n\ne"),
        ("a&nbsp;&amp;&#233;&lt;p&gt; hy&shy;phen", "a &é<p> hyphen"),
        ('<div hidden><div>x</div>x</div>a<span style="display: none">x</span>', "a"),
        ("<title/><script/><ruby>a<rt>x</ruby>b<svg><text>x</text></svg>", "ab"),
        ("<ruby>漢<rp>(</rp><rt>かん</rt><rp>)</rp>字<rp>(<rt>じ<rp>)</ruby>だ", "漢字だ"),
    ],
)
def test_html_gives_the_text_that_a_browser_shows(page, expected):
    for chunks in [page], list(page):
        assert "".join(HTMLTextParser().extract(chunks)) == expected + "\n"


def word_file(name):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "page header"
    first = document.add_paragraph("o")
    first.paragraph_format.tab_stops.add_tab_stop(9999)
    first.add_run("ne").bold = True
    document.add_table(1, 1).cell(0, 0).text = "two"
    last = document.add_paragraph()
    for tag in "del", "ins":
        run = f"<w:{tag} {nsdecls('w')}><w:r><w:t>three</w:t></w:r></w:{tag}>"
        last._p.append(parse_xml(run))
    document.save(name)
    return name


SRT = """1
00:00:01,000 --> 00:00:02,000
{\\an8}<i>one</i>
two
\x20
2
00:00:03,000 --> 00:00:04,000
<font color="red">three</font>
"""
VTT = """WEBVTT

NOTE made by a machine

first
00:01.000 --> 00:02.000 align:start
\x20
<v Ann>o<00:01.500><c>ne</c>

NOTE between

00:02.000 --> 00:02.010
one

00:02.010 --> 00:03.000
one
two

00:03.000 --> 00:04.000
two
three
"""
RTF = r"{\rtf1\ansi{\fonttbl\f0 Arial;}\f0 one\par t\b wo\b0\par thr\'65\u101?\par}"
CHAPTERS = {
    "z.xhtml": "<title/>one<br/>two",
    "cover.xhtml": "<img/>",
    "a%20b.xhtml": "<p>three</p>",
}
DOCUMENTS = {
    "docx": word_file,
    "odt": lambda name: odt(name, "<h>one</h> <list><item><p>two</p></item></list><p>three</p>"),
    "fb2": lambda name: write(name, "<a><body><p>one</p><p>two</p></body><body>three</body></a>"),
    "epub": lambda name: epub(name, CHAPTERS),
    "pdf": lambda name: pdf(name, ["one", "two", "three"], password=""),
    "rtf": lambda name: write(name, RTF + "\n\0"),
    "html": lambda name: write(name, "<div>one</div><div>two</div>three"),
    "srt": lambda name: write(name, "\ufeff" + SRT.replace("\n", "\r\n")),
    "vtt": lambda name: write(name, VTT),
}


@pytest.mark.parametrize("kind", DOCUMENTS)
def test_a_document_gives_its_text_in_reading_order(kind):
    content = Path(DOCUMENTS[kind](f"t.{kind.upper()}")).read_bytes()
    zipped("all.zip", {f"a.{kind}": content, f"b.{kind}.gz": gzip.compress(content)})
    assert text_of(f"t.{kind.upper()}", "all.zip").split() == ["one", "two", "three"] * 3
    assert records_of(write("t.dat", content), format=kind, records="line") == [
        "one",
        "two",
        "three",
    ]


def test_a_line_that_is_said_twice_stays():
    cues = "".join(f"{n}\n00:00:0{n},000 --> 00:00:0{n + 1},000\nNo.\n12\n\n" for n in (1, 2))
    assert text_of(write("t.srt", cues)) == "No.\n12\nNo.\n12\n"


def test_subtitles_that_do_not_roll_up_keep_every_word():
    said = ["Row, row", "Row, row\nthe boat", "<sighs>", "<I>Again.</I>"]
    cues = (f"{n}\n00:00:0{n},000 --> 00:00:0{n + 1},000\n{said[n]}\n\n" for n in range(4))
    assert (
        text_of(write("t.srt", "".join(cues))) == "Row, row\nRow, row\nthe boat\n<sighs>\nAgain.\n"
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.html", "<p>a</p>"),
        ("t.srt", SRT),
        ("t.vtt", VTT),
        ("t.rtf", RTF),
        ("t.txt", HEADER + START + BOOK + END),
        ("captions", VTT),
    ],
    ids=lambda value: value[:8],
)
def test_removed_markup_is_reported_and_can_be_kept(cli, name, content):
    (note,) = cli("prepare", "--data", write(name, content)).err.splitlines()
    assert "left out; --format text keeps" in note
    assert text_of(name, format="text") == text_of(name, records="none") == content


def test_a_note_is_shown_once_for_a_whole_folder(cli):
    for name in "abc":
        write(f"site/{name}.html", "<p>a</p>")
    (note,) = cli("prepare", "--data", "site").err.splitlines()
    assert "a.html and 2 more: " in note


def test_a_pdf_without_text_says_so(cli, refused):
    assert "no text. Pictures of text" in refused("prepare", "--data", pdf("scan.pdf", [""]))
    assert "no text on 1 of its 2 pages" in cli("prepare", "--data", pdf("t.pdf", ["", "a"])).err
    assert "scan.pdf has no text" in refused("prepare", "--data", "scan.pdf", write("t.txt", "a"))


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (
            "<AlternateContent><Choice><symEx/></Choice><Fallback><t>😀</t></Fallback></AlternateContent>",
            "😀",
        ),
        (
            "<AlternateContent><Choice><t>x</t></Choice><Fallback><t>x</t></Fallback></AlternateContent>",
            "x",
        ),
        ("<rPr><vanish/></rPr><t>x</t>", ""),
        ('<rPr><vanish val="0"/></rPr><t>x</t>', "x"),
        ("<ptab/>", "\t"),
    ],
)
def test_docx_gives_what_word_shows(run, expected):
    path = word_document("t.docx", f"<p><r><t>a</t></r><r>{run}</r><r><t>b</t></r></p>")
    assert text_of(path) == f"a{expected}b\n"


def test_odt_has_no_comments_or_deleted_text():
    body = (
        "<tracked-changes><p>deleted</p></tracked-changes>"
        '<p>a\n  <span>b</span><s c="2"/>c<annotation><p>why?</p></annotation>d<tab/>e'
        "<line-break/>f<note><p>footnote</p></note></p><p/><table><cell><p>g</p></cell></table>"
    )
    assert text_of(odt("t.odt", body)) == "a b  cd\te\nf\n\ng\n"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (rb'1252 a {\field{\*\fldinst{HYPERLINK "http://x.org"}}{\fldrslt b}} c', "a b c"),
        (rb"1252 a{\deleted x{\b y}}b\v x\'e9\par\v0 c{\v x\plain d}", "abcd"),
        (rb"932 \'83A\'83\\\'83" + b"\r\n" + rb"\'93", "アソン"),
        (b"1251 " + "Ёж".encode("cp1251"), "Ёж"),
        (b"932 " + "ソ表".encode("cp932"), "ソ表"),
        (rb"1252 caf\u233\'e9s \'e9t\'e9", "cafés été"),
    ],
)
def test_rtf_gives_what_a_word_processor_shows(body, expected):
    assert text_of(write("t.rtf", rb"{\rtf1\ansi\ansicpg" + body + b"}")) == expected


def test_an_old_word_file_gets_advice_unless_it_is_rtf(refused):
    write("all/t.doc", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500))
    write("all/u.txt", "a")
    for name in "all/t.doc", "all":
        assert "Word's old format. Save it as docx" in refused("prepare", "--data", name)
    assert text_of(write("t.doc", RTF)).split() == ["one", "two", "three"]


def test_pdf_spaces_and_accents_are_read_as_they_look():
    assert text_of(pdf("mac.pdf", ["a b c"], to_unicode="<20> <0009000D002000A0>")) == "a b c\n"
    # Code 302 is the acute accent. A number moves back, and a letter of Courier is 600 wide.
    pages = [r"cafe)600(\302 x", r"caf\302)600(es", r"it\302s"]
    assert text_of(pdf("tex.pdf", pages)) == "café x\ncafés\nit´s\n"
    assert text_of(pdf("t.pdf", ["a well-)] TJ 0 -11 Td [(known goat"])) == "a well-\nknown goat\n"


def test_epub_reads_cdata_and_names_without_the_utf8_flag():
    path = Path(epub("t.epub", {"XX.xhtml": "<p><![CDATA[1 < 2]]></p>"}, {"b/book.opf": OPF}))
    path.write_bytes(path.read_bytes().replace(b"b/XX.xhtml", "b/é.xhtml".encode()))
    assert text_of(path) == "1 < 2\n"
    path = Path(zipped("t.zip", {"XX.txt": "a", "b.txt": "b"}))
    path.write_bytes(path.read_bytes().replace(b"XX.txt", "é.txt".encode()))
    assert text_of(path, members="é.txt") == "a"


OPF = """<package><manifest><item id="a" href="é.xhtml"/></manifest>
<spine><itemref idref="a"/></spine></package>"""


def test_webvtt_may_have_tabs_around_its_arrow():
    assert text_of(write("t.vtt", VTT.replace(" --> ", "\t-->\t"))) == text_of(write("u.vtt", VTT))


RULE = "-" * 55
AOZORA = f"""題

{RULE}
【テキスト中に現れる記号について】

《》：ルビ
{RULE}

［＃３字下げ］上［＃「上」は大見出し］

　小さな｜灯台《とうだい》に※［＃「區＋鳥」、第3水準1-94-69］が来た。※［＃「口＋世」、U+546D、12-3］



底本：「見本」
青空文庫作成ファイル：
断り書き。
"""


@pytest.mark.parametrize("copies", [1, 2])
def test_an_aozora_book_loses_its_markup(copies):
    path = zipped("t.zip", {"t.txt": (AOZORA * copies).replace("\n", "\r\n").encode("shift_jis")})
    assert (
        text_of(path, encoding="shift_jis") == "題\n\n上\n\n　小さな灯台に鷗が来た。呭\n" * copies
    )


def test_chinese_book_titles_are_not_taken_for_readings():
    assert text_of(write("t.txt", "他读了《山海经》。")) == "他读了《山海经》。"
