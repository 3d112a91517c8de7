import numpy as np
from helpers import corpus_of, splits_of, write
from hypothesis import assume, given
from hypothesis import strategies as st

import charrnn
from charrnn.corpus.batches import Batches, buffered_shuffle
from charrnn.corpus.streams import Stream
from charrnn.corpus.tokenizer import END
from charrnn.options import TrainOptions


def counting_loader(length, **options):
    return Batches(Stream(np.arange(length)), TrainOptions(state_reset=0, **options))


def epoch_of(loader, epoch):
    count = loader.per_epoch
    return [loader.at(step) for step in range(epoch * count, (epoch + 1) * count)]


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
    assert not batches[0].carry.any()
    if options["sampling"] == "consecutive":
        assert (np.diff(x) == 1).all()
    assert all((each.carry == (options["sampling"] == "consecutive")).all() for each in batches[1:])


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
    options = TrainOptions(batch_size=1, seq_length=len(corpus.ids), seed=3)
    loader = Batches(splits_of(corpus, val_frac=0).train, options)
    texts = [corpus.tokenizer.decode(loader.at(epoch).x[0]) for epoch in range(3)]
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
