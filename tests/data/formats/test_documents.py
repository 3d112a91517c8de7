"""Extracting the text of books, web pages, documents and subtitles."""

import gzip
from pathlib import Path

import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from helpers import records_of, text_of, write, zipped
from made_files import epub, pdf

from charrnn.data import archives
from charrnn.data.formats.documents import HTMLTextParser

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


def test_version_2_still_reads_only_the_gutenberg_book():
    assert text_of(write("t.txt", HEADER + START + BOOK + LICENCE + OTHER), data_version=2) == BOOK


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
    assert text_of("t.srt", data_version=2) == "Row, row\nthe boat\nAgain.\n"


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
