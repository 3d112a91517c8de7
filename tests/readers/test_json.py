"""Paths through JSON, as services and programs write it."""

import json
import tracemalloc

import pytest
from helpers import corpus_of, records_of, write
from hypothesis import given
from hypothesis import strategies as st

from charrnn.data.reader import Reader
from charrnn.options import DataOptions
from charrnn.readers import archives

ROWS = [
    {"name": "ant", "text": "one"},
    {"name": "bee", "text": None},
    {"name": "cod", "text": "two"},
]
BY_NAME = {row["name"]: row for row in ROWS}
NOTES = [{"text": "a note"}]
SETS = {
    "name": "all",
    "sets": {
        "A": {"name": "first", "cards": [ROWS[0] | {"notes": NOTES}, ROWS[1]]},
        "B": {"name": "second", "cards": ROWS[2:]},
    },
}
PANDAS = {
    "columns": {key: {index: row[key] for index, row in enumerate(ROWS)} for key in ROWS[0]},
    "named index": {key: {row["name"]: row[key] for row in ROWS} for key in ROWS[0]},
    "lists": {key: [row[key] for row in ROWS] for key in ROWS[0]},
    "index": dict(enumerate(ROWS)),
    "split": {
        "columns": ["name", "text"],
        "index": [0, 1, 2],
        "data": [[*r.values()] for r in ROWS],
    },
    "table": {"schema": {"fields": [{"name": "text", "type": "string"}]}, "data": ROWS},
}


def read(value, name="t.json", **options):
    return records_of(write(name, json.dumps(value)), **options)


@pytest.mark.parametrize(
    ("value", "field"),
    [
        ({"channel": {"text": "topic"}, "people": [{"id": 1}], "messages": ROWS}, "text"),
        ({"chats": {"list": [{"messages": ROWS[:1]}, {"messages": ROWS[1:]}]}}, "messages.text"),
        (BY_NAME, "text"),
        (BY_NAME, "*.TEXT"),
        (SETS, "text"),
        (SETS, "sets.*.cards.text"),
        ([ROWS[:1], ROWS[1:]], "text"),
        ([{"a.b": {"c": row["text"]}} for row in ROWS], "a.b.c"),
        ({"about": "Names.", "names": ["one", "two"]}, "names"),
        ({"a": "one", "b": "two"}, "*"),
        ({"train": ROWS[:1], "test": ROWS[1:]}, "*.text"),
        ([{"text": "one"}, {"text": float("nan")}, {"text": "two", "n": float("-inf")}], None),
        ([{"text": ["o", {"type": "bold", "text": "n"}, "e"]}, {"text": "two"}], None),
        *((value, "text") for value in PANDAS.values()),
    ],
)
def test_the_rows_are_found(value, field):
    assert read(value, field=field) == ["one", "two"]


@pytest.mark.parametrize("value", [SETS, BY_NAME, *PANDAS.values()])
def test_fields_and_labels_come_from_the_same_row(value):
    assert read(value, field=["name", "text"]) == ["ant\none", "bee", "cod\ntwo"]
    labels = corpus_of("t.json", field="text", label_field="name").tokenizer.labels
    assert labels == ("ant", "cod")


def test_one_formatted_message_and_a_label_that_is_true_or_false():
    message = {"text": ["o", {"type": "bold", "text": "ne"}], "spam": False}
    assert read({"messages": [message]}) == ["one"]
    assert corpus_of("t.json", label_field="spam").tokenizer.labels == ("False",)


def test_a_label_may_be_in_an_outer_object():
    path = write("t.json", json.dumps(SETS))
    options = DataOptions(field="text", label_field="sets.*.name")
    with Reader([path], options) as reader:
        assert [(r.text, r.label) for r in reader.records()] == [
            ("one", "first"),
            ("two", "second"),
        ]


def test_conversations_give_a_record_for_each_message():
    parts = [{"type": "text", "text": "two"}, {"type": "image", "url": "x.png"}]
    talk = {"messages": [{"role": "user", "content": "one"}, {"role": "bot", "content": parts}]}
    path = write("t.jsonl", f"{json.dumps(talk)}\n" * 2)
    assert records_of(path, field="messages.content") == ["one", "two"] * 2
    assert records_of(path, field="content") == ["one", "two"] * 2


def test_rows_far_beyond_the_sample_are_all_read():
    sets = {f"set{n}": {"cards": [{"text": f"{n}.{m}"} for m in range(n % 3)]} for n in range(1500)}
    sets["set0"]["cards"] = [{"text": "x"}] * 3000
    assert len(read({"people": [{"id": 1}] * 3000, "sets": sets}, field="text")) == 3000 + 1500


def test_a_file_s_lines_can_stay_one_record():
    poem = {"title": "Tide", "lines": ["in", "out"]}
    assert read(poem, field="lines", records="file") == ["in\nout"]
    assert read(poem, field=["title", "lines"]) == ["Tide\nin\nout"]


GARBLED = "déjà 😀".encode().decode("latin-1")


@pytest.mark.parametrize("text", ["LIBERTÉ\xa0!", GARBLED])
def test_valid_json_is_read_as_written(text):
    assert read([text]) == read({"text": text}, "t.jsonl") == [text]


def messenger(text):
    message = {"sender_name": text, "timestamp_ms": 1, "content": text}
    return {"participants": [{"name": text}], "messages": [message]}


@pytest.mark.parametrize(
    ("export", "field"),
    [
        (messenger(GARBLED), "messages.content"),
        ([{"timestamp": 1, "data": [{"post": GARBLED}]}], "post"),
        (
            {"comments_v2": [{"timestamp": 1, "data": [{"comment": {"comment": GARBLED}}]}]},
            "comment.comment",
        ),
        ([{"media": [{"uri": "a.jpg", "creation_timestamp": 1, "title": GARBLED}]}], "title"),
        ([{"string_map_data": {"Comment": {"value": GARBLED}}}], "value"),
    ],
)
def test_facebook_and_instagram_exports_are_decoded(export, field):
    assert read(export, field=field) == ["déjà 😀"]
    assert read(export, field=field, verbatim=True) == [GARBLED]


def test_a_messenger_export_s_labels_are_decoded_and_an_edited_one_is_refused(refused):
    path = write("t.json", json.dumps(messenger(GARBLED)))
    labels = corpus_of(path, field="content", label_field="sender_name").tokenizer.labels
    assert labels == ("déjà 😀",)
    write(path, json.dumps(messenger("déjà")))
    assert "--verbatim" in refused("prepare", "--data", path, "--field", "content")


@given(
    rows=st.lists(st.lists(st.sampled_from([*'a"\\u😀\ud83d\n-', "NaN", "Infinity", "\\ud83d"]))),
    block=st.integers(1, 30),
)
def test_strings_are_read_as_python_reads_them(monkeypatch, rows, block):
    monkeypatch.setattr(archives, "BLOCK_BYTES", block)
    texts = ["x{}x".format("".join(row)) for row in [*rows, []]]
    found = read([{"n": float("nan"), "text": text} for text in texts])
    assert found == [text.replace("\ud83d", "\ufffd") for text in texts]


@pytest.mark.parametrize(
    ("value", "field", "message"),
    [
        (SETS, "body", "'sets.*.cards.notes.text' (a note)"),
        (SETS, "cards", "'sets.*.cards.text' (one)"),
        (SETS, "sets.C.cards.text", "has no field"),
        ({"rows": [{"a": {"text": "x"}, "b": {"text": "y"}}] * 2}, "text", "several fields"),
        ({"a": ["x", "y"], "b": ["z"]}, "a b", "differ in length"),
    ],
)
def test_a_wrong_field_gets_the_paths_that_hold_text(refused, value, field, message):
    path = write("t.json", json.dumps(value))
    assert message in refused("prepare", "--data", path, "--field", *field.split())


def test_an_error_far_into_a_file_has_its_line(refused, monkeypatch):
    monkeypatch.setattr(archives, "BLOCK_BYTES", 100)
    path = write("t.json", '{"rows": [\n' + '"a",\n' * 5000 + '"b" "c",\n"d"]}')
    assert "line 5002: not valid JSON" in refused("prepare", "--data", path)


@pytest.mark.parametrize("shift", range(3))
def test_an_error_beside_wide_characters_has_a_readable_message(refused, shift):
    path = write("t.json", f'[?{" " * shift}"{"月" * 50}"]')
    assert "not valid JSON (invalid char in json text). Fix" in refused("prepare", "--data", path)


def test_memory_doesn_t_grow_with_wrapped_rows(monkeypatch):
    monkeypatch.setattr(archives, "BLOCK_BYTES", 1 << 14)

    def peak(rows):
        path = write("t.json", json.dumps({"rows": [{"more": [1, 2], "text": "a" * 300}] * rows}))
        tracemalloc.start()
        with Reader([path], DataOptions()) as reader:
            assert sum(1 for _ in reader.records()) == rows
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(16_000) < 1.2 * peak(4000)
