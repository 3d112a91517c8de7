"""The split depends on the content, and a model is never evaluated on its training text."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, flags, record, resolve, stop_after, write
from hypothesis import given
from hypothesis import strategies as st

import charrnn
from charrnn.data.cache import prepare
from charrnn.data.splits import find_units
from charrnn.data.tokenizer import END
from charrnn.options import DataOptions, TrainOptions

SHORT = flags(**TINY, max_steps=2)


def prose(lines, seed=0, ending="\n"):
    """Every line is different, and is long enough to be a passage."""
    rng = random.Random(seed)
    return "".join(
        "a" + "".join(rng.choices("abcdefgh ", k=67)) + "a" + ending for _ in range(lines)
    )


def parts_of(**options):
    inputs = resolve(**(options if "init_from" in options else TINY | options))
    return ["".join(map(inputs.tokenizer.decode, part.blocks())) for part in inputs.splits]


def lines_of(**options):
    return [set(text.replace(END, "\n").splitlines()) - {""} for text in parts_of(**options)]


def windows(text, size=100):
    return {text[start : start + size] for start in range(len(text) - size + 1)}


def test_equal_records_fall_in_one_part():
    rng = random.Random(0)
    names = ["".join(rng.choices("abcde", k=5)) for _ in range(4000)] + ["ok"] * 2000
    train, val, test = lines_of(
        data=write("t.txt", "\n".join(names)), records="line", test_frac=0.1
    )
    assert len(val) > 50 and len(test) > 200 and "ok" in train
    assert len(train) + len(val) + len(test) == len(set(names))


@pytest.mark.parametrize("ending", ["\n", ". ", " "])
@pytest.mark.parametrize("options", [{}, {"val_frac": 0.2, "test_frac": 0.1}])
def test_a_duplicate_file_puts_no_held_out_text_into_training(ending, options):
    for name, seed in ("a", 1), ("b", 2), ("c", 1), ("d", 3):
        write(f"d/{name}.txt", prose(150, seed, ending))
    train, *held_out = parts_of(data="d", **options)
    assert len(held_out[0]) > 500
    assert not windows(train, 150) & windows("#".join(held_out), 150)


@pytest.mark.parametrize("records", [None, "line"])
def test_what_is_held_out_stays_so_when_the_text_grows(records):
    _, before, _ = lines_of(data=write("t.txt", prose(3000)), records=records)
    grown = prose(500, 1) + prose(3000) + prose(500, 2)
    _, after, _ = lines_of(data=write("t.txt", grown), records=records)
    assert len(before) > 75 and after & set(prose(3000).splitlines()) == before


@given(st.integers(15, 400), st.integers(0, 99), st.sampled_from([None, "line"]))
def test_no_text_is_lost_and_about_five_percent_validates(lines, seed, records):
    text = prose(lines, seed)
    train, val, test = lines_of(data=write("t.txt", text), records=records)
    assert (train | val, train & val, test) == (set(text.splitlines()), set(), set())
    assert lines // 40 <= len(val) <= 1.5 * lines * min(max(0.05, 800 / len(text)), 0.15) + 1


def test_a_large_text_holds_out_about_100_000_characters(monkeypatch):
    monkeypatch.setattr("charrnn.data.splits._MAX_UNITS", 5000)
    ids = np.random.default_rng(0).integers(97, 123, 4_000_000, np.uint8)
    ids[::50] = 10
    splits = charrnn.prepare(data=write("t.txt", ids.tobytes())).splits
    assert 50_000 <= splits["val"].chars <= 150_000


def test_fractions_that_are_set_explicitly_take_exactly_the_end():
    data = write("t.txt", "abcdefghijklmnopqrst")
    parts = parts_of(data=data, val_frac=0.2, test_frac=0.1, batch_size=1)
    assert parts == ["abcdefghijklmn", "opqr", "st"]


@pytest.mark.parametrize("records", [None, "line"])
@pytest.mark.parametrize("first", [{}, {"val_frac": 0.1, "test_frac": 0.1}])
@pytest.mark.parametrize("then", [{}, {"test_frac": 0.2}, {"val_frac": 0.3}])
def test_fine_tuning_holds_out_only_what_the_model_has_not_trained_on(records, first, then):
    options = {"data": write("t.txt", prose(200)), "records": records, **first}
    trained, *held_out = lines_of(**options)
    charrnn.train(max_steps=1, **TINY, **options)
    old = prose(200).splitlines(keepends=True)
    grown = write("grown.txt", prose(40, 1) + "".join(old[:90]) + prose(40, 2) + "".join(old[90:]))
    train, val, test = lines_of(init_from="save", data=grown, **then)
    assert not (val | test) & trained
    assert not train & held_out[0] and not train & held_out[1]
    assert len(train & set(prose(40, 1).splitlines())) > 20


def test_a_test_of_text_that_was_trained_on_gives_no_loss(cli):
    cli("train", "--data", write("t.txt", prose(200)), *SHORT)
    shutil.copy("save/model.safetensors", "alone.safetensors")
    for start in "save", "alone.safetensors":
        again = "--init_from", start, "--data", "t.txt", "--test_frac", 0.2, "--save_dir", "tuned"
        assert "no test loss" in cli("train", *again, "--max_steps", 1).err
        assert record("tuned")["test_loss"] is None
        assert record("tuned")["validation"] == record()["validation"]


def test_a_fine_tuned_run_resumes_with_its_split(cli, refused, monkeypatch):
    cli("train", "--data", write("t.txt", prose(200)), *SHORT, "--val_frac", 0.3, "--save_dir", "a")
    stop_after(monkeypatch, 2)
    cli("train", "--init_from", "a", "--data", write("u.txt", prose(300)), status=130)
    shutil.rmtree("a")
    split = Path("save/.charrnn-split.npz").rename("split")
    assert "validation text" in refused("train", "--resume")
    split.rename("save/.charrnn-split.npz")
    stop_after(monkeypatch, 4)
    cli("train", "--resume", status=130)


def test_a_model_of_an_earlier_release_validates_on_what_its_run_held_out():
    from charrnn.data.cache import prepare
    from charrnn.data.splits import positional_split
    from charrnn.store.run_folder import RunFolder

    options = {"data": write("t.txt", prose(200)), "max_steps": 1, "val_spread": False}
    charrnn.train(**TINY, **options)
    Path("save/.charrnn-split.npz").unlink()
    write("save/run.json", json.dumps(record() | {"positional_split": True}))
    shutil.rmtree("save/texts")
    stored = RunFolder("save").read_record().config
    assert positional_split(prepare(stored), stored).starts.tolist() == [0, 13_300]
    write("t.txt", prose(10, 1) + prose(200))
    assert lines_of(init_from="save", data="t.txt")[1] == set(prose(200).splitlines()[190:])
    assert (
        lines_of(init_from="save", data="t.txt")[1] == set()
    )  # Now the cache no longer has the old text.


@pytest.mark.parametrize(
    ("options", "starts", "parts"),
    [
        ({"val_spread": True}, [0, 47_500, 50_000, 97_500, 100_000, 147_500], [0, 1] * 3),
        ({"val_frac": 0.2, "test_frac": 0.1}, [0, 105_000, 135_000], [0, 1, 2]),
        (
            {"val_frac": 0.2, "test_frac": 0.2, "records": "line", "max_chars": 5},
            [0, 4, 6, 8],
            [0, 1, 0, 2],
        ),
    ],
)
def test_the_split_of_earlier_releases_goes_by_position(options, starts, parts):
    from charrnn.data.cache import prepare
    from charrnn.data.splits import positional_split

    options = TrainOptions.of({"data": write("t.txt", "a\n" * 75_000), **options})
    split = positional_split(prepare(options), options)
    assert (split.starts.tolist(), split.parts.tolist()) == (starts, parts)


def test_moving_a_file_between_folders_rebuilds_the_cache():
    write("d/a/x.txt", "one"), write("d/b/y.txt", "two")
    assert charrnn.prepare(data="d", members="a").size.chars == 3
    Path("d/b/y.txt").rename("d/a/y.txt")
    assert charrnn.prepare(data="d", members="a").size.chars == 7


def test_a_model_file_alone_is_not_validated_on_text_that_it_may_have_learnt():
    charrnn.train(data=write("t.txt", prose(200)), max_steps=1, val_frac=0.1, **TINY)
    start = shutil.copy("save/model.safetensors", "alone.safetensors")
    assert not lines_of(init_from=start, data="t.txt")[1]
    assert lines_of(init_from=start, data=write("u.txt", prose(200).upper()))[1]


@pytest.mark.parametrize("block", [50, 1000, 1 << 19])
def test_the_keys_that_runs_store_equal_a_plain_hash_of_each_line(monkeypatch, block):
    def key_of(passage):
        data = bytes(ord(char) % 127 + 128 * (char == "\n") for char in passage).ljust(64, b"\0")
        key, mixer = 0, 0x9E3779B97F4A7C15
        for start in range(0, 64, 8):
            key = (key ^ int.from_bytes(data[start : start + 8], "little")) * mixer % 2**64
            key ^= key >> 32
        return key * mixer % 2**64 ^ key >> 29

    monkeypatch.setattr("charrnn.data.splits._BLOCK", block)
    text = prose(40) + "d\xe9j\xe0\nvu"
    units = find_units(prepare(DataOptions(data=(str(write("t.txt", text)),))))
    starts = [0, *(index + 1 for index, char in enumerate(text) if char == "\n")]
    assert units.starts.tolist() == starts
    assert units.keys.tolist() == [key_of(text[start : start + 64]) for start in starts]
