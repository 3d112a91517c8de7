"""Selecting elements of XML and HTML."""

import tracemalloc

import pytest
from helpers import labelled_records, records_of, text_of, write, zipped

from charrnn.data.reader import spec_of
from charrnn.options import DataOptions
from charrnn.readers import archives, elements, formats, xml

BLOG = """<?xml version="1.0"?>
<rss xmlns:content="urn:c" xmlns:wp="urn:w"><channel><title>Blog</title>
<item><title>One</title><content:encoded><![CDATA[a <b>b</b>

c &amp; d]]></content:encoded><wp:status>publish</wp:status><tag>x</tag><tag>y</tag>
  <comment><ip>192.0.2.1</ip><wp:status>spam</wp:status></comment></item>
<item><title>Two</title><wp:status>publish</wp:status></item>
<item><title>Three</title><content:encoded>e&nbsp;f</content:encoded></item>
<item><title>Four</title><content:encoded>g</content:encoded><wp:status>draft</wp:status></item>
</channel></rss>"""


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"field": "content:encoded"}, ["a b\n\nc & d", "e f", "g"]),
        ({"field": "Encoded", "where": "status=publish"}, ["a b\n\nc & d"]),
        ({"field": "encoded", "where": "wp:status!=publish"}, ["e f", "g"]),
        ({"field": "encoded", "where": "tag=y"}, ["a b\n\nc & d"]),
        ({"field": "item.title", "where": "channel.title=Blog"}, ["One", "Two", "Three", "Four"]),
        ({"field": "title"}, ["Blog", "One", "Two", "Three", "Four"]),
        ({"field": ["item.title", "encoded"], "skip": 1}, ["Two", "Three\ne f", "Four\ng"]),
    ],
)
@pytest.mark.parametrize("block", [7, 1 << 20])
def test_elements_are_selected_by_name(flags, expected, block, monkeypatch):
    monkeypatch.setattr(archives, "BLOCK_BYTES", block)
    assert records_of(write("t.xml", BLOG), **flags) == expected


def test_without_a_field_the_elements_are_listed(refused):
    assert "'item.content:encoded' (a <b>" in refused("prepare", "--data", write("t.xml", BLOG))
    assert "no field 'story'" in refused("prepare", "--data", "t.xml", "--field", "story")
    assert text_of("t.xml", format="text") == BLOG
    assert records_of(write("t.dump", BLOG), field="ip") == ["192.0.2.1"]


def test_attributes_are_fields_too():
    rows = '<sms body="hi&#10;you" to="a"/><sms body="" to="b">x</sms><sms body="yo" to="b"/>'
    path = write("t.xml", f"<all>{rows}</all>")
    assert labelled_records(path, field="body", label_field="to") == [("a", "hi\nyou"), ("b", "yo")]


def test_an_element_gives_all_the_text_inside_it():
    lines = "<l>Hello,\n <i>you</i>!<lb/>Sit.</l> <l><b>A</b> <b>b</b></l>"
    path = write("t.xml", f"<play><sp>\n <who>ANN</who>\n {lines}</sp></play>")
    assert records_of(path, field="sp") == ["ANN\nHello, you!\nSit.\nA b"]
    assert (
        text_of(path, field="l", label_field="who", chat=True)
        == "ANN: Hello, you! Sit.\nANN: A b\n"
    )


def test_an_fb2_book_gives_its_body():
    book = """<?xml version="1.0" encoding="windows-1251"?><FictionBook>
    <description><email>a@example.org</email></description>
    <body><section><title><p>Один</p></title><p>Кот <emphasis>спал</emphasis>.</p>
    <poem><stanza><v>а</v><v>б</v></stanza><stanza><v>в</v></stanza></poem></section></body>
    <body name="notes"><p>x</p></body><binary>QUJD</binary></FictionBook>""".encode("cp1251")
    path = zipped("t.fb2.zip", {"t.fb2": book})
    assert text_of(path) == "Один\n\nКот спал.\nа\nб\n\nв\n"
    assert records_of(path, field="v") == ["а", "б", "в"]


def test_a_saved_chat_page_gives_its_messages_and_speakers():
    def message(name, body):
        sender = f'<div class="from_name">\n{name}\n</div>' if name else ""
        date = '<div class="date">9:00</div>'
        return f'<div class="message"><div class="body">{date}{sender}{body}</div></div>'

    said = '<div class="text">\n{}\n</div>'.format
    messages = [
        ("Ann", said("a<br>b &lt;3")),
        ("", said("c <a href=x>d</a>")),
        ("Bo", '<div class="media">Photo</div>'),
        ("", f'<div class="forwarded body"><div class="from_name">News</div>{said("e")}</div>'),
        ("Ann", said("f")),
        ('Bo <span class="details">via a bot</span>', said("g")),
    ]
    path = write("t.html", "<html><body><div>" + "".join(message(*parts) for parts in messages))
    assert records_of(path, field="div.text") == ["a\nb <3", "c d", "e", "f", "g"]
    assert records_of(path, field="text", where="from_name=Bo") == ["e", "g"]
    assert text_of(path, chat=True) == "Ann: a b <3\nAnn: c d\nBo: e\nAnn: f\nBo: g\n"


def test_a_heading_labels_the_paragraphs_below_it():
    path = write("t.html", "<h2>A</h2><p>a<p>b<h2>B</h2><p>c")
    assert labelled_records(path, field="p", label_field="h2") == [
        ("A", "a"),
        ("A", "b"),
        ("B", "c"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('<!DOCTYPE a [<!ENTITY x "xx"><!ENTITY y "&x;&x;">]><a>&y;</a>', "defines the entity 'x'"),
        ('<!DOCTYPE a [<!ENTITY x SYSTEM "secret.txt">]><a>&x;</a>', "defines the entity 'x'"),
        ('<!DOCTYPE a [<!ENTITY % x SYSTEM "secret.txt"> %x;]><a>a</a>', "defines the entity 'x'"),
        ("<a>" * 100_000, "nested over 250 deep"),
        ("<a>\n<b>x</a>", "line 2: not valid XML (mismatched tag)"),
        ("<a>cut off", "not valid XML"),
    ],
    ids=range(6),
)
def test_hostile_or_damaged_xml_is_refused(refused, content, message):
    write("secret.txt", "secret")
    assert message in refused("prepare", "--data", write("t.xml", content), "--field", "a")


def test_an_external_dtd_is_not_opened():
    write("t.dtd", '<!ENTITY x "secret">')
    path = write("t.xml", '<!DOCTYPE a SYSTEM "t.dtd"><a>&x; &eacute;</a>')
    assert records_of(path, field="a") == ["&x; é"]


def test_a_row_that_is_too_large_is_refused(refused, monkeypatch):
    monkeypatch.setattr(elements, "MAX_ROW_CHARS", 200_000)
    monkeypatch.setattr(xml, "_SAMPLE_CHARS", 1000)
    path = write("t.xml", "<a>" + f"<b>{'x' * 500}</b>" * 2000 + "</a>")
    assert len(records_of(path, field="b")) == 2000
    assert "a row of more than" in refused("prepare", "--data", path, "--field", "a")


def test_memory_does_not_grow_with_the_file(monkeypatch):
    monkeypatch.setattr(xml, "_SAMPLE_CHARS", 1000)
    monkeypatch.setattr(archives, "BLOCK_BYTES", 1 << 16)
    page = f"<page><ns>0</ns><revision><text>{'x' * 2000}</text></revision></page>"
    source = archives.Source.of(write("t.xml", f"<wiki>{page * 4000}</wiki>"))
    tracemalloc.start()
    try:
        rows = formats.read(source, "xml", spec_of(DataOptions(field="text", where="ns=0")))
        assert sum(row.values == ("0",) for row in rows) == 4000
        assert tracemalloc.get_traced_memory()[1] < source.stored_bytes / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "content", "flags", "expected"),
    [
        ("t.html", "<h2>A</h2><p>a<p>b<h2>B</h2><p>c", {"field": ["h2", "p"]}, ["A\na\nb", "B\nc"]),
        (
            "t.xml",
            "<a><s>A</s><l>a</l><s>B</s><l>b</l><l>c</l></a>",
            {"field": "l", "where": "s=B"},
            ["b", "c"],
        ),
        (
            "t.xml",
            '<a><r t="T" b="q"/><r b="answer"/></a>',
            {"field": ["t", "b"]},
            ["T\nq", "answer"],
        ),
        ("t.xml", '<a><t>a</t><i:t>a</i:t><b t="x"/></a>', {"field": "t"}, ["a"]),
        ("t.xml", '<a><s b="&#55357;&#56834;"/></a>', {"field": "b"}, ["😂"]),
        (
            "t.xml",
            '<a><p><t>a</t><go to="b"/></p><p><t>b</t></p></a>',
            {"field": "t", "where": "go="},
            ["b"],
        ),
        (
            "t.xml",
            "<a>b<p>c<note>x</note></p><ul><li>d</li></ul>e<lb break='no'/>f</a>",
            {"field": "a"},
            ["b\nc\nd\nef"],
        ),
        ("t.html", "<div hidden><p>x</div><p>a", {"field": "p"}, ["a"]),
        ("t.html", "<pre><code>a\n  b</code></pre>", {"field": "code"}, ["a\n  b"]),
        (
            "t.html",
            "<li><p>a</p><i>t</i><i>u</i><li><p>b</p>",
            {"field": "p", "where": "i=u"},
            ["a"],
        ),
    ],
    ids=range(10),
)
def test_fields_are_found_in_the_layouts_of_real_exports(name, content, flags, expected):
    assert records_of(write(name, content), **flags) == expected


def test_xml_in_a_folder_of_text_is_skipped_with_a_note(cli):
    write("all/a.py", "a"), write("all/pom.xml", BLOG)
    assert "Skipped these tables" in cli("prepare", "--data", "all").err
    assert text_of("all") == "a"
