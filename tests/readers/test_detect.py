"""Detecting formats, selecting files, and previewing the result."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
from helpers import TINY, flags, record, records_of, story, text_of, write, zipped
from made_files import xlsx

import charrnn
from charrnn.options.data import FORMAT_NAMES
from charrnn.readers.formats import FORMATS

EXPORT = {
    "data/tweets.js": 'window.YTD.tweets.part0 = [{"tweet": {"full_text": "public"}}]',
    "data/deleted-tweets.js": 'window.YTD.gone.part0 = [{"tweet": {"full_text": "private"}}]',
    "data/README.txt": "About this export",
    "viewer.html": "<p>Loading",
}


def test_the_flag_offers_every_format():
    assert set(FORMATS) - {"html elements"} == set(FORMAT_NAMES)


@pytest.mark.parametrize("words", ["", "--field full_text", "--field full_text --records line"])
def test_an_archive_of_tables_and_more_asks_for_members(refused, words):
    message = refused("prepare", "--data", zipped("t.zip", EXPORT), *words.split())
    assert "--members" in message
    assert "'data/tweets.js'" in message
    assert "--records" not in message


@pytest.mark.parametrize(
    "glob", ["data/tweets.js", "TWEETS.js", "**/tweets.js", "d*/t*", "./data/tw*"]
)
def test_members_are_picked_from_archives_and_folders(glob):
    shutil.unpack_archive(zipped("t.zip", EXPORT), "export")
    for name in "t.zip", "export", shutil.make_archive("t", "gztar", "export"):
        assert records_of(name, members=glob, field="full_text") == ["public"]


def test_a_member_that_lacks_the_field_names_the_others(refused):
    zipped("t.zip", {"about.json": '{"a": "x", "b": "y"}', "rows.jsonl": '{"text": "a"}\n' * 9})
    assert "--members, from 'about.json' 'rows.jsonl'" in refused("prepare", "--data", "t.zip")


@pytest.mark.parametrize(
    "content",
    ["id,body\n1,a\n2,b\n", '{"body": "a"}\n{"body": "b"}', '[\n{"body": "a"},\n{"body": "b"}]'],
)
def test_a_field_makes_a_table_of_a_file_without_a_known_extension(content):
    for path in write("dump", content), write("t.txt.gz", gzip.compress(content.encode())):
        assert (
            records_of(path, field="body")
            == records_of(path, field="body", records="line")
            == ["a", "b"]
        )


def test_a_workbook_among_a_folder_s_texts_is_never_skipped(refused):
    write("texts/a.txt", "a")
    xlsx("texts/b.xlsx", a=[["text"], ["b"]])
    assert "--members.\nTables: 'b.xlsx'" in refused("prepare", "--data", "texts")
    assert text_of("texts", members="*.txt") == "a"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("t.srt --field a", "--field is for tables"),
        ("t.srt --field a --records line", "--field is for tables"),
        ("t.csv --field text --format text", "--field is for tables"),
        ("t.csv --records paragraph", "--records cuts plain text"),
        ("t.csv --record_separator %", "--record_separator cuts plain text"),
        ("t.csv --format csv --records none", "--format csv can't apply"),
        ("t.csv --members a", "--data names neither"),
        ("t.zip --members a.txt b.txt", "'b.txt' matches none of 'a.txt'"),
        ("t.xlsx --encoding cp1252", "--encoding can't apply"),
        ("t.csv --output t.csv", "is an input"),
    ],
)
def test_a_flag_that_would_be_ignored_or_do_harm_is_refused(refused, words, message):
    write("t.srt", "a"), write("t.csv", "text\na"), zipped("t.zip", {"a.txt": "a"}), xlsx("t.xlsx")
    assert message in refused("prepare", "--data", *words.split())
    assert Path("t.csv").read_text() == "text\na"


def test_the_prepared_text_is_previewed_and_written(cli):
    write("t.csv", 'kind,text\nx,"A\nb"\ny,C\x1b[2J\n' + "x,Long long long\n" * 50)
    words = "--data", "t.csv", "--label_field", "kind", "--lowercase"
    shown = "| a\\nb", "| c\\x1b[2j", "| long long long"
    assert all(line in cli("prepare", *words, "--output", "out.txt").out for line in shown)
    assert Path("out.txt").read_text() == "a\nb\n\nc\x1b[2j\n" + "\nlong long long\n" * 50
    opening = cli("train", *words, *flags(**TINY, max_steps=1)).err
    assert all(line in opening for line in shown)
    charrnn.prepare(data=write("t.bin", b"\xff\0\r\n"), encoding="bytes", output="out.bin")
    assert Path("out.bin").read_bytes() == b"\xff\0\r\n"


def test_a_model_s_records_option_is_ignored_for_a_table(cli):
    write("t.txt", story(900).replace("\n", "\n\n"))
    cli("train", "--data", "t.txt", "--records", "paragraph", *flags(**TINY, max_steps=1))
    write("t.csv", "text\n" + story(900))
    # The table's rows are the paragraphs of t.txt, so both files must give the same results.
    table, text = (cli("evaluate", "--data", name, "--json").out for name in ("t.csv", "t.txt"))
    assert json.loads(table) == json.loads(text)
    assert json.loads(table)["chars"] == sum(len(row) + 1 for row in records_of("t.csv"))
    before = record()
    cli("train", "--data", "t.csv", "--init_from", "save", "--max_steps", 1, "--save_dir", "tuned")
    assert record("tuned")["data_sha256"] == before["data_sha256"]
    assert record("tuned")["state"] == "finished"
