"""Where in the text each row of each batch starts. Pure functions of sizes and a generator."""

import numpy as np

from charrnn.arrays import Ints


def batches_per_epoch(length: int, batch_size: int, seq_length: int, sampling: str) -> int:
    usable = length - 1 if sampling == "random" else length
    return max(usable, 0) // (batch_size * seq_length)


def consecutive_starts(batches: int, batch_size: int, seq_length: int) -> Ints:
    """[batches, batch_size]. The text is cut into rows, so each row continues the batch before."""
    return np.arange(batches * batch_size).reshape(batch_size, batches).T * seq_length


def random_starts(
    length: int, batch_size: int, seq_length: int, buffer: int | None, rng: np.random.Generator
) -> Ints:
    """[batches, batch_size]. Windows that don't overlap, in shuffled order."""
    windows = (length - 1) // seq_length
    order = buffered_shuffle(windows, buffer or windows, rng)
    return order[: windows - windows % batch_size].reshape(-1, batch_size) * seq_length


def buffered_shuffle(count: int, buffer: int, rng: np.random.Generator) -> Ints:
    """The order that comes of drawing from a buffer at random and refilling it from the front."""
    if buffer >= count:
        return rng.permutation(count)
    # Item i goes into slots[i], and pushes out the item that went into that slot before it.
    slots = np.concatenate([np.arange(buffer), rng.integers(buffer, size=count - buffer)])
    by_slot = np.argsort(slots, kind="stable")
    pushed_out = np.empty(count, np.int64)
    pushed_out[by_slot[1:]] = by_slot[:-1]
    drawn = pushed_out[buffer:]
    left_in_buffer = np.delete(np.arange(count), drawn)
    return np.concatenate([drawn, rng.permutation(left_in_buffer)])
