"""What users of the original's TextLoader rely on."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import write

from charrnn import CharRNNError
from utils import TextLoader

THIRTY = "".join(map(chr, range(65, 95)))


def loader_of(text, *sizes, **options):
    write("d/input.txt", text)
    return TextLoader("d", *sizes, **options)


def test_characters_go_by_frequency_then_by_first_appearance():
    loader = loader_of("zyxxwwwv", 1, 3)
    assert loader.chars == ("w", "x", "z", "y", "v")
    assert loader.vocab == {"w": 0, "x": 1, "z": 2, "y": 3, "v": 4}
    assert (loader.vocab_size, loader.num_batches) == (5, 2)
    assert loader.tensor.tolist() == [2, 3, 1, 1, 0, 0]


def test_rows_continue_and_the_last_target_is_the_first_id():
    loader = loader_of(THIRTY, 2, 6)
    (x0, y0), (x1, y1) = loader.next_batch(), loader.next_batch()
    assert x0.dtype == y0.dtype == np.int64
    assert [x0[:, 0].tolist(), x1[:, 0].tolist()] == [[0, 12], [6, 18]]
    np.testing.assert_array_equal(y0, x0 + 1)
    assert y1[1].tolist() == [19, 20, 21, 22, 23, 0]
    assert loader.pointer == len(loader.x_batches) == 2
    np.testing.assert_array_equal(loader.y_batches[-1], y1)
    with pytest.raises(IndexError):
        loader.next_batch()
    loader.reset_batch_pointer()
    np.testing.assert_array_equal(loader.next_batch()[0], x0)


def test_too_little_text_is_refused():
    with pytest.raises(CharRNNError, match=r"Not enough data.* 30 .* 2,500"):
        loader_of(THIRTY, 50, 50)


def test_the_cache_is_in_the_original_s_form_and_serves_without_the_text():
    first = loader_of(THIRTY, 2, 6)
    assert pickle.loads(Path("d/vocab.pkl").read_bytes()) == first.chars
    assert np.load("d/data.npy").tolist() == list(range(30))
    Path("d/input.txt").unlink()
    assert TextLoader("d", 2, 6).chars == first.chars


def test_a_cache_that_the_original_wrote_serves():
    write("d/vocab.pkl", pickle.dumps(("a", "\r")))
    np.save("d/data.npy", np.array([0, 1, 1, 0, 1]))
    loader = TextLoader("d", 1, 2)
    assert loader.chars == ("a", "\r")
    assert loader.next_batch()[0].tolist() == [[0, 1]]


def test_preprocess_takes_any_paths_and_leaves_no_stale_cache():
    loader = loader_of(THIRTY, 2, 2)
    loader.preprocess(write("other.txt", "aabaabaab"), "d/vocab.pkl", "d/data.npy")
    loader.create_batches()
    assert (loader.chars, loader.x_batches[0].tolist()) == (("a", "b"), [[0, 0], [0, 1]])
    del loader
    assert TextLoader("d", 2, 2).chars == tuple(THIRTY)


def test_an_encoding_can_be_named():
    assert "’" in loader_of("it’s".encode("cp1252"), 1, 2, encoding="cp1252").chars


def test_any_step_s_batch_can_be_asked_for():
    write("poems/input.txt", "abcdefghijkl")
    loader = TextLoader("poems", 2, 3)
    x, y, continues = loader.batch_at(3)
    assert ["".join(loader.chars[at] for at in row) for row in (*x, *y)] == [
        "def",
        "jkl",
        "efg",
        "kla",
    ]
    assert continues
    assert not loader.batch_at(2).continues
