"""Save folders as char-rnn-tensorflow writes them, checked against its equations."""

import argparse
import itertools
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from helpers import contents, write

import charrnn

CHARS, H = ("a", "\r", "\n", "e", "\u0301"), 6
TEXT = "ae\u0301\r\naaea\r\n" * 3

# What Python 2's pickle.dump writes for an argparse.Namespace.
PYTHON_2_CONFIG = (
    "ccopy_reg\n_reconstructor\np0\n(cargparse\nNamespace\np1\nc__builtin__\nobject\np2\nNtp3\nRp4\n"
    "(dp5\nS'model'\np6\nS'lstm'\np7\nsS'rnn_size'\np8\nI6\nsS'num_layers'\np9\nI2\nsb."
)
NAMES = {
    "current": ("embedding", "lstm_cell/kernel", "lstm_cell/bias"),
    "oldest": ("rnnlm/embedding", "basic_lstm_cell/weights", "basic_lstm_cell/biases"),
    "nas": ("embedding", "nas_cell/kernel", "nas_cell/recurrent_kernel"),
}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm_step(x, h, c, kernel, bias):
    i, j, f, o = np.split(np.concatenate([x, h]) @ kernel + bias, 4)
    c = c * sigmoid(f + 1) + sigmoid(i) * np.tanh(j)
    return sigmoid(o) * np.tanh(c), c


def nas_step(x, h, c, kernel, recurrent_kernel):
    a, m = (x @ kernel).reshape(8, H), (h @ recurrent_kernel).reshape(8, H)
    s = a + m
    p = np.tanh(sigmoid(s[0]) * s[1].clip(0))
    q = np.tanh(sigmoid(s[2]) + (a[3] * m[3]).clip(0))
    r, u = np.tanh(np.tanh(s[4]) * sigmoid(s[5])), sigmoid(np.tanh(s[6]) + sigmoid(s[7]))
    c = np.tanh(p + c) * q
    return np.tanh(c * np.tanh(r + u)), c


def write_save_folder(kind):
    """Write old/, and return the loss that the original would give TEXT."""
    rng, cell = np.random.default_rng(0), "nas" if kind == "nas" else "lstm"
    shapes = [(H, 8 * H)] * 2 if cell == "nas" else [(2 * H, 4 * H), (4 * H,)]
    layers = [[rng.normal(size=shape) for shape in shapes] for _ in range(2)]
    embedding, w, b = (rng.normal(size=shape) for shape in [(5, H), (H, 5), (5,)])
    variables = {NAMES[kind][0]: embedding, "rnnlm/softmax_w": w, "rnnlm/softmax_b": b}
    for depth, layer in enumerate(layers):
        for name, value in zip(NAMES[kind][1:], layer, strict=True):
            variables[f"rnnlm/multi_rnn_cell/cell_{depth}/{name}"] = value
    variables |= {f"{name}/Adam": value * 0 for name, value in variables.items()}

    config = argparse.Namespace(model=cell, rnn_size=H, num_layers=2, data_dir="d", seq_length=4)
    write("old/config.pkl", PYTHON_2_CONFIG if kind == "oldest" else pickle.dumps(config))
    vocabulary = CHARS, {char: at for at, char in enumerate(CHARS)}
    write("old/chars_vocab.pkl", pickle.dumps(vocabulary, protocol=0))
    write("old/checkpoint", 'model_checkpoint_path: "C:\\\\runs\\\\save\\\\model.ckpt-70"\n')
    for step, scale in [(70, 1), (900, 0)]:  # the higher step is left from an earlier run
        tf.raw_ops.SaveV2(
            prefix=f"old/model.ckpt-{step}",
            tensor_names=list(variables),
            shape_and_slices=[""] * len(variables),
            tensors=[tf.constant(value * scale, tf.float32) for value in variables.values()],
        )

    state, losses, ids = np.zeros((2, 2, H)), [], list(map(CHARS.index, TEXT))
    for current, following in itertools.pairwise(ids):
        x = embedding[current]
        for depth, layer in enumerate(layers):
            state[depth] = (nas_step if cell == "nas" else lstm_step)(x, *state[depth], *layer)
            x = state[depth, 0]
        odds = np.exp(x @ w + b)
        losses.append(-np.log(odds[following] / odds.sum()))
    return np.mean(losses)


@pytest.mark.parametrize("kind", NAMES)
def test_a_save_folder_gives_the_original_s_loss_with_no_cleaning(cli, kind):
    expected, before = write_save_folder(kind), contents("old")
    result = cli("evaluate", "--save_dir", "old", "--data", write("t.txt", TEXT), "--json")
    assert json.loads(result.out)["loss"] == pytest.approx(expected, abs=1e-5)
    assert cli("sample", "--save_dir", "old", "--prime", "a\r\n", "-n", 0).out == "a\r\n\n"
    cli("export", "--save_dir", "old", "--output", "old.html")
    assert contents("old") == before


def test_training_goes_on_in_the_same_folder_and_leaves_its_files(cli):
    loss, before = write_save_folder("current"), contents("old")
    write("d/input.txt", TEXT * 30)
    cli("train", "--init_from", "old", "--save_dir", "old", "--max_steps", 30)
    assert contents("old").items() > before.items()
    model = charrnn.load("old")
    assert model.vocabulary == CHARS
    assert model.score(TEXT).loss < loss - 0.1


@pytest.mark.parametrize("name", ["config.pkl", "chars_vocab.pkl"])
def test_a_pickle_that_would_run_code_is_refused(refused, name):
    write_save_folder("current")
    write(f"old/{name}", "cos\nmkdir\n(S'ran'\ntR.")
    assert "os.mkdir" in refused("sample", "--save_dir", "old")
    assert not Path("ran").exists()


def test_a_folder_with_its_weights_cut_short_is_refused(refused):
    write_save_folder("current")
    write("old/model.ckpt-70.data-00000-of-00001", "x")
    assert "model.ckpt-70" in refused("sample", "--save_dir", "old")
