import json
import os
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import contents, corpus_of, story, text_of, write
from hypothesis import given
from hypothesis import strategies as st

from charrnn.arrays import count_values, look_up
from charrnn.data import cache, stored
from charrnn.options import DataOptions


def text_in(folder, **options):
    corpus = cache.prepare(DataOptions(data_dir=folder, **options))
    return corpus.tokenizer.decode(corpus.ids)


def test_the_cache_is_used_until_the_text_or_the_options_change(monkeypatch):
    builds, build = [], cache._build
    monkeypatch.setattr(cache, "_build", lambda *args: builds.append(1) or build(*args))
    path = write("d/input.txt", "Abc")
    assert (text_in("d"), text_in("d", val_frac=0.5), len(builds)) == ("Abc", "Abc", 1)
    before = path.stat()
    write(path, "Xyz")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert text_in("d") == "Xyz"
    assert text_in("d", lowercase=True) == "xyz"


@pytest.mark.parametrize("name", [stored.IDS, stored.VOCAB, stored.STAMP])
def test_a_damaged_cache_is_rebuilt(name):
    write("d/input.txt", "abc")
    text_in("d")
    write(f"d/{name}", Path("d", name).read_bytes()[:-2])
    assert text_in("d") == "abc"


def test_a_read_only_folder_is_cached_elsewhere(monkeypatch):
    write("d/input.txt", "abc")
    monkeypatch.setattr(cache, "write_error", PermissionError)  # Permissions don't apply to root.
    assert text_in("d") == "abc"
    assert [path.name for path in Path("d").iterdir()] == ["input.txt"]


def test_clear_removes_the_cache_but_never_the_only_copy(cli, refused):
    write("d/input.txt", "abc")
    text_in("d")
    cli("prepare", "--data_dir", "d", "--clear")
    assert list(contents("d")) == ["input.txt"]
    text_in("d")
    Path("d/input.txt").unlink()
    assert "input.txt" in refused("prepare", "--data_dir", "d", "--clear")
    assert "--lowercase" in refused("prepare", "--data_dir", "d", "--lowercase")
    assert text_in("d") == "abc"


def test_preparations_that_are_killed_or_run_together_leave_a_complete_cache(spawn):
    text = story(10_000) * 2000
    write("d/input.txt", text)
    victim = spawn("prepare", "--data_dir", "d")
    while victim.poll() is None and not list(Path("d").glob(".data.npy.*")):
        time.sleep(0.001)
    victim.kill()
    victim.wait()
    pair = [spawn("prepare", "--data_dir", "d", "--json") for _ in range(2)]
    reports = [json.loads(process.communicate()[0]) for process in pair]
    assert reports[0] == reports[1]
    assert not list(Path("d").glob(".*.partial"))
    corpus = cache.prepare(DataOptions(data_dir="d"))
    np.testing.assert_array_equal(corpus.ids, corpus.tokenizer.encode(text))


def test_the_example_is_a_few_pages_unless_shakespeare_is_there(cli):
    result = cli("prepare", "--json")
    assert 20_000 < json.loads(result.out)["chars"] < 30_000
    assert "built-in example: model-written" in result.err
    write("data/tinyshakespeare/input.txt", "To be")
    assert json.loads(cli("prepare", "--json").out)["chars"] == 5


def test_hdf5_is_written_in_the_format_of_torch_rnn(cli):
    write("t.txt", "aaabbcabca")
    cli("prepare", "--data", "t.txt", "--val_frac", 0.2, "--test_frac", 0.1, "--hdf5", "out.h5")
    with h5py.File("out.h5") as file:
        parts = {name: file[name][:].tolist() for name in file if file[name].chunks}
    assert parts == {"train": [1, 1, 1, 2, 2, 3, 1], "val": [2, 3], "test": [1]}
    assert json.loads(Path("out.json").read_text()) == {
        "token_to_idx": {"a": 1, "b": 2, "c": 3},
        "idx_to_token": {"1": "a", "2": "b", "3": "c"},
    }


@pytest.mark.parametrize("options", [(), ("--records", "line"), ("--lowercase", "--max_vocab", 9)])
def test_hdf5_comes_back_with_its_splits(cli, text_file, options):
    made = cli(
        "prepare", "--data", text_file, *options, "--val_frac", 0.3, "--hdf5", "o.h5", "--json"
    )
    before, after = json.loads(made.out), json.loads(cli("prepare", "--data", "o.h5", "--json").out)
    for name in ("chars", "vocab_size", "records", "splits"):
        assert after[name] == before[name]
    assert corpus_of("o.h5").cleaning.lowercase == ("--lowercase" in options)


def test_hdf5_of_torch_rnn_is_read_and_checked(refused):
    write("t.json", json.dumps({"idx_to_token": {"2": "[200]", "1": "a"}}))

    def write_ids(ids):
        with h5py.File("t.h5", "w") as file:
            file["train"], file["val"], file["test"] = ids, [1], [2]

    write_ids([2, 1, 1])
    assert text_of("t.h5") == "\xc8aaa\xc8"
    write_ids([0, 1])
    assert "from 1 to 2" in refused("prepare", "--data", "t.h5")


def test_hdf5_tokens_never_replace_a_json_corpus(refused):
    write("poems.json", '["a poem"]')
    assert "poems.json" in refused("prepare", "--data", "poems.json", "--hdf5", "poems.h5")
    assert Path("poems.json").read_text() == '["a poem"]'


def test_the_cache_is_rebuilt_for_other_readers(monkeypatch):
    write("d/input.txt", "abc")
    for version in 1, 2:
        monkeypatch.setattr(cache, "_READERS_VERSION", version)
        text_in("d")
        assert json.loads(Path("d", stored.STAMP).read_text())["made_from"]["readers"] == version


@pytest.mark.parametrize("size", [3, 256, 300])
def test_the_fast_lookup_equals_indexing(size):
    table, ids = np.arange(size)[::-1].astype(np.uint8), np.arange(min(size, 256), dtype=np.uint8)
    np.testing.assert_array_equal(look_up(table, ids), table[ids])


@given(st.lists(st.integers(0, 255), min_size=1), st.sampled_from([np.uint8, np.uint32]))
def test_the_fast_count_equals_bincount(values, dtype):
    np.testing.assert_array_equal(count_values(np.array(values, dtype)), np.bincount(values))
