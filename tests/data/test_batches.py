"""The batches that TextLoader cuts for training."""

from typing import NamedTuple

import numpy as np
import pytest
from helpers import corpus_of, splits_of, write
from hypothesis import assume, given
from hypothesis import strategies as st

import charrnn
from charrnn.data.corpus import Passages, Stream
from charrnn.data.loader import TextSource, buffered_shuffle
from charrnn.data.tokenizer import END, Tokenizer
from charrnn.options import RunConfig
from utils import TextLoader


class Batch(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    keep_state: np.ndarray


def loader_of(stream, loader_class=TextLoader, **options):
    options = RunConfig(**options)
    source = TextSource.for_training(options, stream, Tokenizer("ab"))
    return loader_class(source, options.batch_size, options.seq_length)


def counting_loader(length, **options):
    return loader_of(Stream(np.arange(length)), state_reset=0, **options)


def batch_at(loader, step):
    loader.seek(step)
    keep_state = loader.state_mask()
    return Batch(*loader.next_batch(), keep_state)


def epoch_of(loader, epoch):
    count = loader.num_batches
    return [batch_at(loader, step) for step in range(epoch * count, (epoch + 1) * count)]


def reference_batch(length, step, seed, batch_size, seq_length, sampling, jitter, state_reset):
    """Stored runs resume exactly only as long as the loader uses these random keys."""
    is_random = sampling == "random"
    num_batches = (length - is_random) // (batch_size * seq_length)
    epoch, index = divmod(step, num_batches)
    rng = np.random.default_rng([seed, epoch])
    used = num_batches * batch_size * seq_length
    if is_random:
        order = rng.permutation((length - 1) // seq_length)
        starts = order[index * batch_size :][:batch_size] * seq_length
    else:
        length = length if jitter else used
        shift = rng.integers(max(length - used, 1))
        starts = [shift + (row * num_batches + index) * seq_length for row in range(batch_size)]
    x = np.array([range(start, start + seq_length) for start in starts])
    draws = np.random.default_rng([seed, step, 1]).random(batch_size)
    keep_state = [index > 0 and not is_random and draw >= state_reset for draw in draws]
    return x, (x + 1) % length, keep_state


@given(
    length=st.integers(40, 200),
    steps=st.lists(st.integers(0, 300), min_size=1, max_size=5),
    seed=st.integers(0, 9),
    batch_size=st.integers(1, 5),
    seq_length=st.integers(1, 7),
    sampling=st.sampled_from(["consecutive", "random"]),
    jitter=st.booleans(),
    state_reset=st.sampled_from([0, 0.4]),
)
def test_a_batch_depends_only_on_the_seed_and_the_step(length, steps, **options):
    loader = loader_of(Stream(np.arange(length)), **options)
    for step in steps:
        batch = batch_at(loader, step)
        assert [array.dtype for array in batch] == [np.int64, np.int64, np.float32]
        for array, expected in zip(batch, reference_batch(length, step, **options), strict=True):
            np.testing.assert_array_equal(array, expected)


def test_a_stream_is_indexed_like_an_array():
    stream = Passages(np.arange(20), starts=np.array([10, 2]), lengths=np.array([3, 4]))
    array = np.array([10, 11, 12, 2, 3, 4, 5])
    assert np.copy(stream).tolist() == list(stream) == array.tolist()
    for index in -1, slice(1, -1), slice(None, None, -2), np.array([[0, 6], [-7, 3]]), array > 4:
        np.testing.assert_array_equal(stream[index], array[index])
    with pytest.raises(IndexError):
        stream[np.array([7])]


def test_create_batches_can_be_written_as_in_char_rnn_tensorflow():
    class InMemory(TextLoader):
        def create_batches(self):
            self.num_batches = self.tensor.size // (self.batch_size * self.seq_length)
            self.tensor = self.tensor[: self.num_batches * self.batch_size * self.seq_length]
            x, y = self.tensor, np.roll(self.tensor, -1)
            self.x_batches = np.split(x.reshape(self.batch_size, -1), self.num_batches, 1)
            self.y_batches = np.split(y.reshape(self.batch_size, -1), self.num_batches, 1)

    stream, options = Stream(np.arange(30)), {"batch_size": 2, "seq_length": 6, "jitter": False}
    edited, standard = loader_of(stream, InMemory, **options), loader_of(stream, **options)
    np.testing.assert_equal(epoch_of(edited, 1), epoch_of(standard, 1))


@given(
    length=st.integers(2, 200),
    batch_size=st.integers(1, 5),
    seq_length=st.integers(1, 7),
    sampling=st.sampled_from(["consecutive", "random"]),
    epoch=st.integers(0, 3),
)
def test_targets_are_the_next_ids_and_none_is_read_twice(length, epoch, **options):
    assume(length > options["batch_size"] * options["seq_length"])
    batches = epoch_of(counting_loader(length, **options), epoch)
    x, y = (np.concatenate([batch[side] for batch in batches], axis=1) for side in (0, 1))
    np.testing.assert_array_equal(y, (x + 1) % length)
    assert len(np.unique(x)) == x.size
    assert not batches[0].keep_state.any()
    if options["sampling"] == "consecutive":
        assert (np.diff(x) == 1).all()
    is_consecutive = options["sampling"] == "consecutive"
    assert all((batch.keep_state == is_consecutive).all() for batch in batches[1:])


def test_jitter_reaches_the_tail_and_never_wraps():
    loader = counting_loader(30, batch_size=2, seq_length=6)
    assert {epoch_of(loader, epoch)[-1].y[-1, -1] for epoch in range(60)} == set(range(24, 30))


def test_random_windows_of_thirty_ids():
    sizes = {"batch_size": 2, "seq_length": 6, "sampling": "random"}

    def starts(loader, epoch):
        return tuple(start for batch in epoch_of(loader, epoch) for start in batch.x[:, 0])

    assert starts(counting_loader(30, shuffle_buffer=1, **sizes), 3) == (0, 6, 12, 18)
    orders = {starts(counting_loader(30, **sizes), epoch) for epoch in range(10)}
    assert len(orders) > 3
    assert {tuple(sorted(order)) for order in orders} == {(0, 6, 12, 18)}


@given(count=st.integers(2, 60), buffer=st.integers(1, 59), seed=st.integers(0, 9))
def test_the_buffered_shuffle_matches_a_plain_buffer(count, buffer, seed):
    assume(buffer < count)
    held, expected = list(range(buffer)), []
    slots = np.random.default_rng(seed).integers(buffer, size=count - buffer)
    for item, slot in enumerate(slots, start=buffer):
        expected.append(held[slot])
        held[slot] = item
    order = buffered_shuffle(count, buffer, np.random.default_rng(seed)).tolist()
    assert order[: len(expected)] == expected
    assert sorted(order[len(expected) :]) == sorted(held)


def test_each_epoch_joins_whole_records_in_a_new_order():
    words = ["one", "two", "three", "four", "five", "six"]
    corpus = corpus_of(write("w.txt", "\n".join(words)), records="line")
    train = splits_of(corpus, val_frac=0).train
    loader = loader_of(train, batch_size=1, seq_length=len(corpus.ids), seed=3)
    texts = [corpus.tokenizer.decode(batch_at(loader, epoch).x[0]) for epoch in range(3)]
    assert len(set(texts)) == 3
    assert all(sorted(text.split(END)) == sorted(["", *words]) for text in texts)


def test_splits_are_datasets_of_windows():
    data = charrnn.datasets(data=write("t.txt", "abcdefghijklmnopqrst"), seq_length=3, val_frac=0.2)

    def windows(dataset):
        pairs = dataset.as_numpy_iterator()
        return [tuple("".join(data.vocabulary[i] for i in ids) for ids in pair) for pair in pairs]

    assert windows(data.train.skip(3)) == [("jkl", "klm"), ("mno", "nop")]
    assert windows(data.val.repeat(2)) == [("qrs", "rst")] * 2
    assert windows(data.test) == []
    assert (len(data.train.batch(2)), len(data.train.batch(2, drop_remainder=True))) == (3, 2)
