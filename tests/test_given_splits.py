"""--val_data and --test_data."""

import json

import pytest
from helpers import TINY, corpus_of, flags, record, stop_after, story, write, zipped

import charrnn
from charrnn.corpus.tokenizer import END
from charrnn.options import DataOptions


def parts(*names, **options):
    corpus, asked = corpus_of(*names, **options), DataOptions.of(options)
    splits = corpus.split_for(asked)
    return [corpus.tokenizer.decode([i for ids in part.blocks() for i in ids]) for part in splits]


def test_each_part_is_its_own_file_read_as_the_data_is():
    write("d/a.txt", "ABCDEFGHIJ" * 2), write("d/b.txt", "VAL"), write("c.txt", "TEST")
    both = {"val_data": "d/b.txt", "test_data": "c.txt", "lowercase": True}
    assert parts("d", **both) == ["abcdefghij" * 2, "val", "test"]
    assert parts("d", **both, skip=1, max_chars=2) == ["bc", "val", "test"]
    assert parts("d/a.txt", test_data="c.txt") == ["ABCDEFGHIJABCDEFGHI", "J", "TEST"]
    assert parts("d/a.txt", val_data="c.txt", test_frac=0.1)[1:] == ["TEST", "IJ"]
    write("c.txt", "NEW")
    assert parts("d", **both)[2] == "new"


def test_records_with_labels():
    zipped("t.zip", {"t.csv": "kind,text\nx,a\ny,b\n", "about.txt": "no"})
    write("v.csv", "text,kind\nc,Y\n")
    found = parts("t.zip", members="t.csv", val_data="v.csv", label_field="kind")
    assert [each.replace("\ud802", "").split(END) for each in found[:2]] == [
        ["", "xa", "yb", ""],
        ["", "yc", ""],
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--val_data a.txt", "only files that are held out"),
        ("--val_data b.txt --val_frac 0.1", "not both"),
        ("--test_data t.csv", "--test_data holds records, unlike --data"),
        ("--test_data empty.txt", "no text to score in --test_data"),
    ],
)
def test_parts_that_make_no_sense_are_refused(refused, words, message):
    write("a.txt", "abc"), write("b.txt", "abc"), write("t.csv", "text\na"), write("empty.txt", "")
    assert message in refused("prepare", "--data", "a.txt", *words.split())


def test_a_folder_with_the_three_files_gets_a_note(cli):
    for name in "train", "valid", "test":
        write(f"ptb/ptb.{name}.txt", name)
    note = cli("prepare", "--data", "ptb").err.replace("\\", "/")
    advice = note.partition("as in: ")[2].split()
    assert advice[2:4] == ["--val_data", "ptb/ptb.valid.txt"]
    result = cli("prepare", *advice, "--json")
    assert [part["chars"] for part in json.loads(result.out)["splits"].values()] == [5, 5, 4]
    assert not result.err


def test_a_run_scores_them_and_resumes(cli, text_file, monkeypatch):
    held_out = {
        "val_data": write("v.txt", story(500, 1)),
        "test_data": write("t.txt", story(700, 2)),
    }
    stop_after(monkeypatch, 5)
    cli("train", "--data", text_file, *flags(**TINY, **held_out, max_steps=10), status=130)
    cli("train", "--resume")
    for name, path in zip(("best_val_loss", "test_loss"), held_out.values(), strict=True):
        assert record()[name] == pytest.approx(charrnn.load().score_files(data=path).loss, 1e-4)
