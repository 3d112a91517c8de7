"""--val_data and --test_data."""

import pytest
from helpers import TINY, corpus_of, flags, record, splits_of, stop_after, story, write, zipped

import charrnn
from charrnn.data.tokenizer import END


def parts(*names, **options):
    corpus = corpus_of(*names, **options)
    splits = splits_of(corpus, **options)
    return [corpus.tokenizer.decode([i for ids in part.blocks() for i in ids]) for part in splits]


def test_each_part_is_its_own_file_read_as_the_data_is():
    write("d/a.txt", "ABCDEFGHIJ" * 2), write("d/b.txt", "VAL"), write("c.txt", "TEST")
    both = {"val_data": "d/b.txt", "test_data": "c.txt", "lowercase": True}
    assert parts("d", **both) == ["abcdefghij" * 2, "val", "test"]
    assert parts("d", **both, skip=1, max_chars=2) == ["bc", "val", "test"]
    assert parts("d/a.txt", test_data="c.txt", val_frac=0.05) == [
        "ABCDEFGHIJABCDEFGHI",
        "J",
        "TEST",
    ]
    assert parts("d/a.txt", val_data="c.txt", test_frac=0.1)[1:] == ["TEST", "IJ"]
    write("c.txt", "NEW")
    assert parts("d", **both)[2] == "new"


def test_records_with_labels():
    zipped("t.zip", {"t.csv": "kind,text\nx,a\ny,b\n", "about.txt": "no"})
    write("v.csv", "text,kind\nc,Y\n")
    found = parts("t.zip", members="t.csv", val_data="v.csv", label_field="kind")
    assert [text.replace("\ud802", "").split(END) for text in found[:2]] == [
        ["", "xa", "yb", ""],
        ["", "yc", ""],
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--val_data a.txt", "only files that are held out"),
        ("--val_data b.txt --val_frac 0.1", "not both"),
        ("--test_data t.csv", "--test_data holds records, unlike --data"),
        ("--test_data empty.txt", "no text to score in 'empty.txt'"),
    ],
)
def test_parts_that_make_no_sense_are_refused(refused, words, message):
    write("a.txt", "abc"), write("b.txt", "abc"), write("t.csv", "text\na"), write("empty.txt", "")
    assert message in refused("prepare", "--data", "a.txt", *words.split())


@pytest.mark.parametrize(
    "names",
    [
        ("train.txt", "valid.txt", "test.txt"),
        ("ptb.train.txt", "ptb.valid.txt", "ptb.test.txt"),
        ("Training_set.txt", "Dev_set.txt", "Test_set.txt"),
        ("train/a.txt", "val/b.txt", "test/c.txt"),
        ("train-00000-of-00002.txt", "validation-00000-of-00001.txt", "test-00000-of-00001.txt"),
    ],
)
def test_files_that_are_named_as_a_split_are_used_as_one(names):
    files = dict(zip(names, ["learn", "choose", "score"], strict=True))
    for name, text in files.items():
        write(f"d/{name}", text)
    for data in "d", "d/**/*.txt", zipped("d.zip", files):
        assert parts(data) == ["learn", "choose", "score"]
    assert parts("d", max_chars=2) == ["le", "choose", "score"]
    train, *held_out = parts("d", val_frac=0)
    assert (sorted(train.split()), held_out) == (["choose", "learn"], ["", "score"])


@pytest.mark.parametrize("names", [("train.py", "test.py"), ("The Train.txt", "Driving test.txt")])
def test_other_files_with_those_words_are_trained_on(names):
    write(f"d/{names[0]}", "one"), write(f"d/{names[1]}", "two")
    train, *held_out = parts("d")
    assert (sorted(train.split()), held_out) == (["one", "two"], ["", ""])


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
