"""The interface that TextLoader shares with char-rnn-tensorflow, and edits to `preprocess`."""

import os
import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import write, zipped

from charrnn import CharRNNError
from charrnn.data import cache
from charrnn.data.loader import read_corpus
from charrnn.data.preprocess import open_text
from charrnn.data.tokenizer import END, record_hash
from charrnn.options import DataOptions
from charrnn.project import find_file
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


def test_the_cache_has_the_format_of_char_rnn_tensorflow_and_works_without_the_text():
    first = loader_of(THIRTY, 2, 6)
    assert pickle.loads(Path("d/vocab.pkl").read_bytes()) == first.chars
    assert np.load("d/data.npy").tolist() == list(range(30))
    Path("d/input.txt").unlink()
    assert TextLoader("d", 2, 6).chars == first.chars


def test_a_cache_from_char_rnn_tensorflow_is_loaded():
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


def test_seek_goes_to_the_batch_of_any_step():
    loader = loader_of("abcdefghijkl", 2, 3)
    loader.seek(3)
    assert (loader.epoch, loader.pointer, loader.state_mask().tolist()) == (1, 1, [1, 1])
    x, y = loader.next_batch()
    rows = ["".join(loader.chars[index] for index in row) for row in (*x, *y)]
    assert rows == ["def", "jkl", "efg", "kla"]
    loader.seek(2)
    assert not loader.state_mask().any()


def editing(edit):
    """Return a loader class that applies `edit` to each chunk of the text."""

    class Edited(TextLoader):
        def preprocess(self, input_file, vocab_file, tensor_file):
            with open_text(input_file, self.encoding) as reader:
                reader.write_ids(map(edit, reader.chunks()), vocab_file, tensor_file)

    return Edited


class OpensPath(TextLoader):
    """Its `preprocess` uses nothing from charrnn, like one written for char-rnn-tensorflow."""

    def preprocess(self, input_file, vocab_file, tensor_file):
        text = Path(input_file).read_text(self.encoding)
        chars = tuple(char for char, _ in Counter(text).most_common())
        Path(vocab_file).write_bytes(pickle.dumps(chars))
        np.save(tensor_file, np.array([chars.index(char) for char in text]))


def read(loader_class, key="edited", **options):
    file = find_file("utils.py")
    file.digest, file.names = key or None, {"TextLoader": loader_class}
    return read_corpus(file, DataOptions.of(options))


def decoded(corpus):
    return corpus.tokenizer.decode(corpus.ids)


def summary(corpus):
    return decoded(corpus), corpus.counts, corpus.records, corpus.longest_record


def test_an_edit_changes_the_text_and_has_its_own_cache():
    data = write("t.txt", "a")
    assert decoded(read(TextLoader, key="", data=data)) == "a"
    edited = read(editing(str.upper), data=data)
    assert decoded(edited) == "A"
    assert decoded(read(editing(pytest.fail), data=data)) == "A"  # The cache is used.
    assert cache.recover(DataOptions.of({"data": data}), edited.sha256)
    assert decoded(read(TextLoader, key="", data=data)) == "a"


def test_an_override_also_applies_to_a_folder():
    assert loader_of("abab", 1, 2).chars == ("a", "b")
    assert editing(str.upper)("d", 1, 2).chars == ("A", "B")
    assert decoded(cache.prepare(DataOptions(data_dir="d"))) == "abab"


@pytest.mark.parametrize(
    "options",
    [
        {"format": "text"},
        {"label_field": "kind"},
        {"label_field": "kind", "max_vocab": 3, "val_data": "v.csv"},
    ],
)
def test_an_edit_that_keeps_the_text_gives_the_same_corpus(options):
    write("t.csv", "text,kind\nab,x\ncdé,y\n"), write("v.csv", "text,kind\nabc,z\n")
    expected = summary(read(TextLoader, key="", data="t.csv", **options))
    assert summary(read(editing(str), data="t.csv", **options)) == expected


@pytest.mark.parametrize("options", [{}, {"records": "line"}])
def test_edited_text_is_described_as_if_it_came_from_a_file(options):
    edited = read(editing(str.upper), data=write("t.txt", "maß\nja\n"), **options)
    assert summary(edited) == summary(
        read(TextLoader, data=write("u.txt", "MASS\nJA\n"), **options)
    )


def test_the_hash_of_an_edited_record_excludes_its_label():
    data = write("t.csv", "text,kind\nab,x\nc,y\n")
    corpus = read(editing(str.upper), data=data, label_field="kind")
    assert corpus.record_hashes.tolist() == [record_hash("AB"), record_hash("C")]
    assert (corpus.tokenizer.labels, corpus.longest_record) == (("x", "y"), 2)


def test_an_override_can_open_one_plain_file_as_a_path():
    data = write("t.txt", "café au lait")
    assert summary(read(OpensPath, data=data)) == summary(read(TextLoader, key="", data=data))


def test_an_edit_of_the_same_length_keeps_separate_files_apart():
    corpus = read(editing(str.upper), data=write("t.txt", "abc"), val_data=write("v.txt", "de"))
    assert (decoded(corpus), corpus.given_parts) == ("ABCDE", [3, 2, 0])


class WritesNothing(TextLoader):
    def preprocess(self, input_file, vocab_file, tensor_file):
        pass


class ExpectsFolder:
    def __init__(self, data_dir, batch_size, seq_length):
        os.fspath(data_dir)


@pytest.mark.parametrize(
    ("loader_class", "options", "message"),
    [
        (editing(str.upper), {"val_data": "v.txt"}, "changed the length"),
        (editing(lambda text: text.replace(END, "")), {"records": "line"}, "end-of-record"),
        (editing(lambda text: ""), {}, "no text.*TextLoader.preprocess"),
        (OpensPath, {"val_data": "v.txt"}, "as a path"),
        (OpensPath, {"records": "line"}, "as a path"),
        (OpensPath, {"lowercase": True}, "as a path"),
        (OpensPath, {"data": "t.zip"}, "as a path"),
        (WritesNothing, {}, "must write both"),
        (ExpectsFolder, {}, "not a folder"),
    ],
)
def test_an_edit_that_cannot_work_is_refused(loader_class, options, message):
    write("t.txt", "maß\nja"), write("v.txt", "nein"), zipped("t.zip", {"t.txt": "ja"})
    with pytest.raises(CharRNNError, match=message):
        read(loader_class, **{"data": "t.txt", **options})


def test_the_class_and_the_flag_share_one_cache(cli):
    write("d/input.txt", "abcabd" * 20)
    loader = TextLoader("d", 2, 3)
    inode = Path("d/data.npy").stat().st_ino
    cli("prepare", "--data_dir", "d")
    assert Path("d/data.npy").stat().st_ino == inode
    assert TextLoader("d", 2, 3).chars == loader.chars
    assert Path("d/data.npy").stat().st_ino == inode
