"""Which part of running text a run validates on."""

import json

import pytest
from helpers import TINY, noisy_words, record, stop_after, story, write

import charrnn
from charrnn.options import TrainOptions
from charrnn.planning.new_run import request_new_run


@pytest.fixture(autouse=True)
def two_works():
    """The second is the text's last twentieth, and has the only z."""
    write("works.txt", noisy_words(190_000) + noisy_words(10_000).replace("a", "z"))


def learns_the_last_work(**flags):
    request = request_new_run(TrainOptions.of({"data": "works.txt", **flags}))
    return any("z" in request.tokenizer.decode(ids) for ids in request.splits.train.blocks())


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
def test_a_run_learns_from_all_through_its_text(flags):
    write("test.txt", story(500))
    assert learns_the_last_work(**flags)


@pytest.mark.parametrize("flags", [{"val_spread": False}, {"val_frac": 0.05}, {"test_frac": 0.01}])
def test_a_split_that_is_asked_for_takes_the_end(flags):
    assert not learns_the_last_work(**flags)


def test_an_hdf5_file_holds_the_text_in_order_and_keeps_its_splits():
    charrnn.prepare(data="works.txt", hdf5="works.h5")
    assert not learns_the_last_work(data="works.h5")


@pytest.mark.parametrize("spread", [True, False])
def test_fine_tuning_validates_on_what_the_model_has_not_read(spread):
    charrnn.train(data="works.txt", max_steps=1, val_spread=spread, **TINY)
    assert learns_the_last_work(init_from="save/model.safetensors", data="works.txt") == spread


def test_a_run_that_stores_no_val_spread_goes_on_with_the_end(cli, monkeypatch):
    stop_after(monkeypatch, 2)
    cli("train", "--data", "works.txt", "--rnn_size", 8, "--no_val_spread", status=130)
    stored = record()
    del stored["plan"]["val_spread"], stored["data_version"]
    stored["chosen"].remove("val_spread")
    write("save/run.json", json.dumps(stored))

    stop_after(monkeypatch, 4)
    cli("train", "--resume", status=130)
    assert (record()["step"], record()["validation"]) == (4, stored["validation"])
