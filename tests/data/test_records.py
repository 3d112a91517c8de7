"""Records from plain text and from tables."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import corpus_of, records_of, text_of, write
from hypothesis import given
from hypothesis import strategies as st
from made_files import xlsx

from charrnn import CharRNNError
from charrnn.data.reader import SeenHashes
from charrnn.readers import archives

ROWS = ["one, two", 'say "hi";\nthen go', "three"]
CSV = 'id,Text\n1,"one, two"\n2,"say ""hi"";\nthen go"\n3,three\n'
SEMICOLONS = 'id;TEXT\n1;one, two\n2;"say ""hi"";\nthen go"\n3;three\n'


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"records": "line"}, ["a", "b", "%", "c"]),
        ({"records": "paragraph"}, ["  a\nb", "%\nc"]),
        ({"records": "file"}, ["  a\nb \n \n\n%\nc"]),
        ({"record_separator": "%"}, ["  a\nb", "c"]),
    ],
)
@pytest.mark.parametrize("block", [1, 1000])
def test_plain_text_is_cut_into_records(options, expected, block, monkeypatch):
    monkeypatch.setattr(archives, "BLOCK_BYTES", block)
    assert records_of(write("t.txt", "\n  a\r\nb \n \n\n%\nc\n"), **options) == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", CSV),
        ("t.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("t.csv", SEMICOLONS),
        ("t.csv", "sep=;\n" + SEMICOLONS),
        ("t.csv", "My export\n\n" + CSV),
        ("t.csv", "My export, 2024;\n;\n" + SEMICOLONS),
        ("t.csv", "\n,\n" + CSV.replace("\n3", "\n\n,\n3") + ",\n"),
        ("t.csv", 'id, text ,\n1, "one, two",\n2,"say ""hi"";\nthen go",\n3, three ,\n'),
        ("t.csv", 'name\n"one, two"\n"say ""hi"";\nthen go"\nthree\n'),
        ("t.csv", 'sep=,\nname\n"one, two"\n"say ""hi"";\nthen go"\nthree\n'),
        ("t.csv", 'text\none, two\n"say ""hi"";\nthen go"\nthree\n'),
        ("t.csv", CSV.replace("Text", "Text,note").replace('two"', 'two",seen')),
        ("t.tsv", SEMICOLONS.replace(";", "\t").replace('"\t\n', '";\n')),
        ("t.jsonl", "\n\n".join(json.dumps({"id": 1, "Text": row}) for row in ROWS)),
        ("t.json", json.dumps([{"lines": row.split("\n")} for row in ROWS], indent=2)),
        ("t.json", json.dumps(ROWS)),
        ("t.json", json.dumps({"count": 3, "rows": [{"text": row} for row in ROWS]})),
        ("t.json", "\n".join(json.dumps({"text": row}) for row in ROWS)),
    ],
)
def test_common_table_layouts_are_read(name, content):
    assert records_of(write(name, content)) == ROWS


def test_a_tsv_that_ignores_quotes():
    assert records_of(write("t.tsv", 'id\ttext\n1\t"Go" he said\n')) == ['"Go" he said']
    assert records_of(write("t.tsv", 'id\ttext\n1\t"Go\n2\t12"\n')) == ['"Go', '12"']


def test_a_named_field_is_found_below_any_title():
    assert records_of(write("t.csv", "Exported,today\nid,body\n1,a\n"), field="body") == ["a"]


@pytest.mark.parametrize("rows", [["a; b", "c; d"], ["a;b;c", "d;e", "f"], ["a, b; c", "d, e; f"]])
def test_one_column_whose_cells_hold_delimiters(rows):
    assert records_of(write("t.csv", "\n".join(["quote", *rows]))) == rows
    assert records_of(write("t.csv", "\n".join(["saying", *rows])), field="saying") == rows


@pytest.mark.parametrize(
    "rows",
    [["Ann", "Bo", "Cy"], ["map", "text", "tide"], ["0", "7"], ["Ann", "Lee, Bo", "Oak, Cy"]],
)
def test_a_list_with_no_header_loses_no_row(refused, rows):
    for path in write("t.csv", "\n".join(rows)), xlsx("t.xlsx", a=[[row] for row in rows]):
        assert "or --field 1 if it is not" in refused("prepare", "--data", path)
        assert records_of(path, field="1") == rows


@pytest.mark.parametrize(
    "content", ["Names\nAnn\nBo", "My list\n\ntext\nAnn\nBo", ",who\n0,Ann\n1,Bo"]
)
def test_a_common_header_needs_no_flag(content):
    assert records_of(write("t.csv", content)) == ["Ann", "Bo"]


def test_a_first_row_with_one_cell_is_a_title_only_above_an_empty_row():
    assert records_of(write("t.csv", "Ann,,\nBo,M,3\nCy,F,2"), field="1") == ["Ann", "Bo", "Cy"]
    assert records_of(write("t.csv", "My list\n\nBo,M,3\nCy,F,2"), field="1") == ["Bo", "Cy"]


@pytest.mark.parametrize(
    "content",
    [
        "id,text\n1,first half\nsecond half\n2,b\n",
        "id,text\n1,born in\n1984\n2,b\n",
        "id,text\n1,first half\nsecond, and last\n2,b\n",
        "id,text,note\n1,first half\nsecond half,seen\n2,b,\n",
        "id,text,note\n1,first half\nsecond half\n2,b\n",
        "who,title,text\nAnn,first half\nsecond half,a\nBo,b,c\n",
        "text,id\nfirst half\nsecond half,1\nb,2\n",
    ],
)
@pytest.mark.parametrize("delimiter", ",;")
def test_an_unquoted_line_break_is_refused(refused, content, delimiter):
    path = write("t.csv", content.replace(",", delimiter))
    assert "line 3 may be the rest of the row on line 2" in refused("prepare", "--data", path)


@pytest.mark.parametrize(
    "content",
    [
        "id,text\n1,a\n2\n3,b\n",
        "id,text,note\n9,a\n10,b\n",
        "date,text,note\n2024-01-31,a\n2024-02-01,b\n",
        "who,text,note\nAnn,a,seen\nBo\nCy,b\n",
        "text,note\na\nb,seen\n",
        "who,text,\nAnn,a\nBo,b\n",
        "who,text\nAnn,a\nBo,\n\nCy,b\n",
    ],
)
def test_rows_may_lack_their_last_empty_cells(content):
    assert records_of(write("t.csv", content)) == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", "1,ann,7\n2,bo,1\n"),
        ("t.csv", "My list\n\n1;ann;7,5\n2;bo;1,5\n"),
        ("t.txt", "1,ann,7\r\n2,bo,1\r\n"),
        ("t", "1,5,5\tann\n2,5,5\tbo\n"),
        ("t.json", '[[1, "ann"], [2, "bo"]]'),
        ("t.jsonl", '[1, "ann"]\n[2, "bo"]'),
    ],
)
def test_a_column_by_its_number(name, content):
    assert records_of(write(name, content), field="2") == ["ann", "bo"]


def test_numbers_in_the_header_are_column_names():
    assert records_of(write("t.csv", ",0,1\n0,a,b\n"), field="1") == ["b"]
    assert records_of(write("t.csv", "id,2020\n1,a\n"), field="2020") == ["a"]


def test_several_fields_are_joined_in_the_order_given(cli):
    write("t.csv", "a,b,c\n1,2,3\n4,5,\n")
    for words in ["--field", "c", "a"], ["--field", "c", "--field", "a"]:
        cli("prepare", "--data", "t.csv", *words, "--output", "out.txt")
        assert Path("out.txt").read_text() == "3\n1\n\n4\n"


def test_a_tweet_export():
    rows = [{"tweet": {"id": 1, "full_text": "hi \ud83d"}}, {"tweet": {"id": 2}}]
    path = write("tweets.js", f"window.YTD.tweets.part0 = {json.dumps(rows)}")
    assert records_of(path, field="FULL_TEXT") == ["hi \ufffd"]


@given(
    rows=st.lists(st.text('ab,;"\n\t\\é[]{}1', max_size=8).map("x{}x".format), min_size=1),
    block=st.integers(1, 20),
    delimiter=st.sampled_from(",;\t"),
)
def test_any_rows_survive_a_round_trip(monkeypatch, rows, block, delimiter):
    monkeypatch.setattr(archives, "BLOCK_BYTES", block)
    if delimiter == "\t":  # A cell with a tab on each line would look like several rows.
        rows = [row.replace("\t", "") for row in rows]
    table = io.StringIO()
    csv.writer(table, delimiter=delimiter).writerows([("id", "text"), *enumerate(rows)])
    array = json.dumps([{"n": -1.5e10, "ok": True, "text": row} for row in rows], indent=1)
    assert records_of(write("t.csv", table.getvalue())) == rows
    assert records_of(write("t.json", array)) == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "id,body\n1,a\n", "'body' (a), 'id' (1)"),
        ("t.csv", "Title\nid;body\n1;a\n2;b\n", "'body' (a), 'id' (1)"),
        ("t.csv", "id,kind,body\n1,text,a\n2,image,b\n", "'kind' (text), 'body' (a), 'id'"),
        ("t.csv", "Text,TEXT\na,b\n", "several fields"),
        ("t.csv", 'id,text\n1,"a\nb"\n2,c,d\n', "line 4: 3 cells"),
        ("t.csv", 'id,text\n1,a\n2,"open\n3,c\n', "line 3: unexpected end"),
        ("t.csv", "My list\n\nname\nann\nbo\n", "title"),
        ("t.csv", "text\n", "no text"),
        ("t.jsonl", '{"text": "a"}\n\n{"text": }\n', "line 3: not valid JSON"),
        ("t.jsonl", '{"text": "a"}\n{"text": [{}]}\n', "row 2: 'text' is not text"),
        ("t.json", '[{"a": "x", "b": "y"}]', "'a' (x), 'b' (y)"),
        ("t.json", '[\n"a",\n"b"\n"c"]', "line 4: not valid JSON"),
        ("t.json", '["a",\n{"text": "b', "line 2: not valid JSON"),
        ("t.json", f"[{'9' * 5000}]", "not valid JSON"),
        ("t.json", "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_a_table_that_is_unclear_or_malformed_is_refused(refused, name, content, message):
    assert message in refused("prepare", "--data", write(name, content))


def test_skipped_rows_are_reported_from_the_cache_too(cli):
    write("t.csv", "id,text\n1,aa\n2,\n3,b\n4,aa\n5,cccc\n6,dd\n")
    for _ in range(2):
        filters = "--dedupe", "--min_length", 2, "--max_length", 3
        result = cli("prepare", "--data", "t.csv", *filters, "--json")
        assert json.loads(result.out)["records"] == 2
        assert (
            "1 with no text, 1 below --min_length, 1 above --max_length, 1 repeated" in result.err
        )


def test_skip_and_max_chars_take_whole_records():
    path = write("t.txt", "title\naa\nbb\ncc\n")
    assert records_of(path, records="line", skip=1, max_chars=5) == ["aa", "bb"]


def test_records_and_continuous_text_do_not_mix(refused):
    paths = write("a.csv", "text\none\n"), write("b.txt", "two\n")
    assert "--records" in refused("prepare", "--data", *paths)
    assert "--records" in refused("prepare", "--data", "b.txt", "--dedupe")
    assert records_of(*paths, records="line") == ["one", "two"]
    assert text_of(*paths, records="none") == "text\none\ntwo\n"


def test_a_record_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("charrnn.readers.records.MAX_RECORD_CHARS", 10)
    with pytest.raises(CharRNNError, match="more than 10 characters"):
        corpus_of(write("t.txt", "a" * 11), records="line")


@given(st.lists(st.lists(st.integers(0, 50), max_size=12)))
def test_seen_hashes_match_a_set(batches):
    seen, plain = SeenHashes(), set()
    for batch in batches:
        expected = []
        for index, value in enumerate(batch):
            if value not in plain:
                plain.add(value)
                expected.append(index)
        assert seen.add(np.array(batch, np.uint64)).tolist() == expected
