import json
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, contents, flags, record, resolve, story, write

import charrnn
from charrnn.store.model_file import read_model


@pytest.fixture
def first(text_file):
    options = TINY | {"model": "gru", "max_steps": 60, "lowercase": True, "grad_clip": 3}
    return charrnn.train(data=text_file, val_every=60, test_frac=0.1, **options).model


def test_init_from_alone_takes_the_data_and_sizes_and_keeps_the_old_run(first, cli, refused):
    before, files = record(), contents("save")
    assert "has 16" in refused("train", "--init_from", "save", "--rnn_size", 32)
    assert resolve(init_from="save", data="story.txt").config.test_frac == 0.1  # It stays unseen.
    said = cli("train", "--init_from", "save", "--max_steps", 20, "--val_frac", 0.2).err
    assert "--val_frac has no effect" in said
    after = record()
    for name in ("data", "model", "rnn_size", "batch_size", "lowercase", "grad_clip"):
        assert after["plan"][name] == before["plan"][name]
    assert after["plan"]["learning_rate"] < before["plan"]["learning_rate"]
    assert after["best_val_loss"] <= before["best_val_loss"] + 1e-6
    assert contents(next(Path("save/previous").iterdir())) == files

    rows = json.loads(cli("runs", "--json").out)
    assert [row["settings"]["max_steps"] for row in rows] == [60, 20]
    assert all(row["comparable"] and "rnn_size" not in row["settings"] for row in rows)


def test_new_text_keeps_old_ids_and_weights_and_adds_its_characters(first, cli):
    write("save/run.json", json.dumps(record() | {"state": "stopped"}))
    text = write("new.txt", story(3000).replace("cat", "Zzzzéz"))
    options = flags(init_from="save", save_dir="[b]tuned", max_steps=60, learning_rate=0.02)
    said = cli("train", "--data", text, *options, "--save_every", 60).err
    assert "'z' 'é'" in said
    assert "--resume" in said

    start, _ = read_model(Path("[b]tuned/checkpoints/step-00000000.safetensors"))
    assert start.tokenizer.names == (*first.vocabulary, "z", "é")
    for name, old in first._saved.weights.items():
        np.testing.assert_array_equal(start.weights[name][tuple(map(slice, old.shape))], old)
    assert charrnn.load("[b]tuned").next_probabilities("the zzzzé")["z"] > 0.5

    table = cli("runs", "save", "[b]tuned").out
    assert "Not comparable" in table
    assert "[b]tuned" in table
