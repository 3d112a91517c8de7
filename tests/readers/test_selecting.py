"""--where, --strip_html and --record_start."""

import json

import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import labelled_records, records_of, text_of, write
from made_files import xlsx

from charrnn.readers import archives

ROWS = [("Zoë", "a"), ("Bo", "b"), ("Zoë", "c"), ("Cy", "d")]
OBJECTS = [{"from": name, "text": text} for name, text in ROWS]


def parquet(name, table):
    pyarrow.parquet.write_table(table, name)
    return name


TABLES = {
    "csv": lambda: write("t.csv", "From;text\n" + "".join(f"{n};{t}\n" for n, t in ROWS)),
    "xlsx": lambda: xlsx("t.xlsx", a=[["from", "text"], *map(list, ROWS)]),
    "json": lambda: write("t.json", json.dumps({"messages": OBJECTS})),
    "columns": lambda: write("t.json", json.dumps(pa.Table.from_pylist(OBJECTS).to_pydict())),
    "jsonl": lambda: write("t.jsonl", "\n".join(map(json.dumps, OBJECTS))),
    "parquet": lambda: parquet("t.parquet", pa.Table.from_pylist(OBJECTS)),
    "mbox": lambda: write(
        "t.mbox", "".join(f'From x\nFrom: "{n}" <{t}@example.org>\n\n{t}\n\n' for n, t in ROWS)
    ),
}


@pytest.mark.parametrize("kind", TABLES)
def test_rows_of_any_table_are_kept_or_dropped(kind):
    path = TABLES[kind]()
    assert records_of(path, field="text", where="from=zoe\u0308") == ["a", "c"]
    assert records_of(path, field="text", where=["from != Zoë", "from!=C*"]) == ["b"]
    assert records_of(path, field="text", where=["from=Bo", "from=Cy", "text!=d"]) == ["b"]


def test_one_sender_of_a_chat_or_a_mailbox():
    chat = "".join(f"1/2/24, 10:0{n} - {name}: {text}\n" for n, (name, text) in enumerate(ROWS))
    assert records_of(write("chat.txt", chat), where="sender=Bo") == ["b"]
    assert text_of("chat.txt", chat=True, where="sender!=Zoë") == "Bo: b\nCy: d\n"
    assert text_of(write("t.csv", "from,text\nBo,a\nBO,b"), chat=True) == "Bo: a\nBo: b\n"
    assert records_of(TABLES["mbox"](), where="from=C@example.org") == ["c"]


def test_conditions_and_labels_may_be_at_different_levels():
    chats = [
        {
            "name": "x",
            "open": True,
            "messages": [{"by": "a", "text": "1"}, {"by": "b", "text": "2"}],
        },
        {"name": "y", "open": False, "messages": [{"by": "a", "text": "3"}]},
    ]
    path = write("t.json", json.dumps(chats))
    assert labelled_records(path, field="text", label_field="name", where="by=a") == [
        ("x", "1"),
        ("y", "3"),
    ]
    assert labelled_records(path, field="text", label_field="by", where="open=true") == [
        ("a", "1"),
        ("b", "2"),
    ]


def test_a_missing_field_is_empty_even_if_it_is_rare():
    rows = [{"text": "a"}] * 300 + [{"text": "joined", "subtype": {"kind": "join"}}]
    write("all/1.jsonl", "\n".join(map(json.dumps, rows)))
    write("all/2.json", json.dumps([{"text": "b"}]))
    assert set(records_of("all", where="subtype=")) == {"a", "b"}
    assert records_of("all", where="subtype!=") == ["joined"]


@pytest.mark.parametrize("kind", ["csv", "json"])
def test_a_misspelt_condition_is_not_silent(cli, refused, kind):
    prepare = "prepare", "--data", TABLES[kind](), "--where"
    assert "'form'" in refused(*prepare, "form!=Bo")
    assert "No row has from=Bob. Its values include 'Zoë' 'Bo'" in refused(*prepare, "from=Bob")
    assert "No row has from=Bob" in cli(*prepare, "from!=Bob").err
    assert "FIELD=VALUE" in refused(*prepare, "Bo")


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("<p>a</p>\n<p>b &amp;<br />c <a href=x>#<span>d</span></a></p>", "a\n\nb &\nc #d"),
        ("a <em>b</em>\n\nc\nd <3", "a b\n\nc\nd <3"),
        ('a\n\nb<br />\nc <a\nhref="x">d</a>\ne<f', "a\n\nb\nc d\ne<f"),
        ("<ul>\n<li>a</li>\n<li>b</li>\n</ul>", "a\nb"),
    ],
)
def test_a_field_of_html_becomes_its_text(field, expected):
    path = write("t.json", json.dumps([{"text": field}]))
    assert records_of(path, strip_html=True) == [expected]


@pytest.mark.parametrize("block", [1, 5, 1 << 20])
@pytest.mark.parametrize(
    ("pattern", "records"),
    [
        (r"^\[Event ", ['[Event "a"]\n[EventDate "b"]\n\n1. e4', '[Event "c"]\n\n1. d4']),
        ("^>", [">a>b\nACGT\nAC", ">c\nGG"]),
        (r"^(X):\d+$", ["% header", "X:1\nX:2 is next", "X:22\nabc"]),
    ],
)
def test_records_start_at_a_mark(pattern, records, block, monkeypatch):
    monkeypatch.setattr(archives, "BLOCK_BYTES", block)
    path = write("t.txt", "\r\n".join(records) + "\n")
    assert records_of(path, record_start=pattern) == records


@pytest.mark.parametrize("flag", ["--record_start", "--remove"])
def test_a_bad_pattern_gets_a_message(refused, flag, monkeypatch):
    monkeypatch.setattr("charrnn.strings.MAX_MATCH_SECONDS", (0.1, 0))
    prepare = "prepare", "--data", write("t.txt", "a" * 99 + "!"), flag
    assert "not a regular expression" in refused(*prepare, "(")
    assert "timed out" in refused(*prepare, "(a|aa)+$")
    assert "too many counted repeats" in refused(*prepare, "(a{60000}){60000}")


def test_a_list_that_is_read_as_text_gets_a_hint(cli):
    names = write("names.txt", "".join(f"Ann Lee {n}\n" for n in range(200)))
    assert "add --records line" in cli("prepare", "--data", names).err
    assert not cli("prepare", "--data", names, "--records", "line").err
    verse = write("verse.txt", "The tide came in\nand then it went,\nas tides will do.\n\n" * 60)
    assert not cli("prepare", "--data", verse).err


def test_the_lines_of_a_notebook_keep_single_line_breaks():
    path = write(
        "t.ipynb", json.dumps({"cells": [{"source": ["a\n", "\n", "b"]}, {"source": ["c"]}]})
    )
    assert records_of(path, field="cells.source") == ["a\n\nb", "c"]


def test_parquet_text_may_be_binary_and_beside_nanoseconds():
    times = pa.array([1, 2], pa.timestamp("ns"))
    columns = {
        "time": times,
        "post": pa.StructArray.from_arrays([times, pa.array(["x", "y"])], ["time", "by"]),
        "image": [b"\xff", b"\xfe"],
        "text": ["é".encode(), b"b"],
    }
    path = parquet("t.parquet", pa.table(columns))
    assert labelled_records(path, label_field="post.by") == [("x", "é"), ("y", "b")]


def test_a_condition_matches_whole_values_items_and_addresses():
    rows = [
        {"text": "a\n@bo", "to": "ann@example.org, Bo <bo@example.org>", "tags": ["x", "y"]},
        {"text": "@bo b", "to": "\u202a+49 1\u202c", "tags": []},
    ]
    path = write("t.json", json.dumps(rows))
    for where in "text!=@*", "to=ann@example.org", "to=Bo", "to!=+49*", "tags=y", "tags=*":
        assert records_of(path, where=where) == ["a\n@bo"]
    assert len(records_of(path, where="subtype=")) == 2
    assert records_of(write("t.csv", "name\nAnn\nBo"), where="name=A*") == ["Ann"]
