"""Which part of continuous text a run validates on."""

import json

import pytest
from helpers import TINY, corpus_of, noisy_words, record, resolve, story, write

import charrnn
from charrnn.store.run_folder import RunFolder


@pytest.fixture(autouse=True)
def two_works():
    """The second work is the last 5% of the text, and only it contains the letter z."""
    write("works.txt", noisy_words(190_000) + noisy_words(10_000).replace("a", "z"))


def learns_the_last_work(**flags):
    inputs = resolve(**{"data": "works.txt"} | flags)
    return any("z" in inputs.tokenizer.decode(ids) for ids in inputs.splits.train.blocks())


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"init_from": "starter"},
        {"tokens": "word"},
        {"test_data": "test.txt"},
        {"val_frac": 0.05, "val_spread": True},
    ],
)
def test_a_run_learns_from_every_part_of_its_text(flags):
    write("test.txt", story(500))
    assert learns_the_last_work(**flags)


@pytest.mark.parametrize("flags", [{"val_spread": False}, {"val_frac": 0.05}, {"test_frac": 0.01}])
def test_a_split_that_is_set_explicitly_takes_the_end(flags):
    assert not learns_the_last_work(**flags)


def test_an_hdf5_file_holds_the_text_in_order_and_keeps_its_splits():
    charrnn.prepare(data="works.txt", hdf5="works.h5")
    assert not learns_the_last_work(data="works.h5")


@pytest.mark.parametrize("spread", [True, False])
def test_fine_tuning_validates_on_what_the_model_has_not_read(spread):
    charrnn.train(data="works.txt", max_steps=1, val_spread=spread, **TINY)
    assert learns_the_last_work(init_from="save/model.safetensors", data="works.txt") == spread


def test_a_run_that_stores_no_val_spread_has_the_end_held_out(cli):
    cli("train", "--data", "works.txt", "--rnn_size", 8, "--max_steps", 1)
    stored = record()
    del stored["plan"]["val_spread"], stored["positional_split"]
    write("save/run.json", json.dumps(stored))

    folder, corpus = RunFolder("save"), corpus_of("works.txt")
    split = folder.split_of(folder.read_record(), corpus)
    assert split.starts.tolist() == [0, 190_000]
