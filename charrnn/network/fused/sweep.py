"""One layer's whole pass over a batch in NumPy: large products around a cell's time loop."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from charrnn.architecture import GATES
from charrnn.arrays import Floats, Ints, aligned
from charrnn.network.fused import gru, lstm
from charrnn.network.fused.product import pack
from charrnn.network.fused.threads import Threads, add_up
from charrnn.network.fused.vector import LANES, load, store

CELLS = {"lstm": lstm, "gru": gru}


@dataclass
class _Share:
    """One thread's rows, and what their forward pass leaves for the backward pass."""

    rows: slice
    inputs: Floats  # [T, B, H]
    gates: Floats  # [T, B, G]
    recurrent: Floats  # [T, B, G]
    states: Floats  # [parts, T + 1, B, H]


class Sweep:
    """Its buffers serve every step of a run, so each `backward` must follow its own `forward`.

    `inputs` is [B, T, H]; or, with `ids` of [B, T], an embedding table of [V, H]. Multiplying
    that table by the kernel and then looking rows up is far less work than the other way round.
    """

    def __init__(self, cell: str, threads: Threads, state_shape: list[int], steps: int) -> None:
        self.cell, self.threads, self.steps = CELLS[cell], threads, steps
        parts, batch, width = state_shape
        self.shares = []
        for rows in threads.split(batch):
            count = rows.stop - rows.start
            gates = aligned(steps, count, GATES[cell] * width)
            # The LSTM adds its two products up, so one buffer holds both.
            recurrent = gates if cell == "lstm" else aligned(*gates.shape)
            states = aligned(parts, steps + 1, count, width)
            self.shares.append(_Share(rows, aligned(steps, count, width), gates, recurrent, states))

    def forward(
        self,
        inputs: Floats,
        state: Floats,
        kernel: Floats,
        recurrent_kernel: Floats,
        bias: Floats,
        ids: Ints | None = None,
    ) -> tuple[Floats, Floats]:
        _, batch, width = state.shape
        outputs, last_state = aligned(batch, self.steps, width), aligned(*state.shape)
        panels, bias = pack(recurrent_kernel), bias.copy()
        # TensorFlow lends us its memory only for the length of this call.
        self.kernel, self.recurrent_kernel = kernel.copy(), recurrent_kernel.copy()
        self.lookup = None if ids is None else (inputs.copy(), ids.T.astype(np.intp))

        def run(share: _Share) -> None:
            if self.lookup is None:
                share.inputs[...] = inputs[share.rows].swapaxes(0, 1)
                np.matmul(_flat(share.inputs), kernel, out=_flat(share.gates))
            else:
                np.take(inputs @ kernel, self.lookup[1][:, share.rows], 0, share.gates, "clip")
            share.states[:, 0] = state[:, share.rows]
            self.cell.forward(share.gates, share.recurrent, share.states, panels, bias)
            outputs[share.rows] = share.states[0, 1:].swapaxes(0, 1)
            last_state[:, share.rows] = share.states[:, -1]

        self.threads.map(run, self.shares)
        return outputs, last_state

    def backward(self, d_outputs: Floats, d_last_state: Floats) -> list[Floats]:
        """The gradients of `forward`'s first five arguments."""
        d_inputs, d_state = aligned(*d_outputs.shape), aligned(*d_last_state.shape)
        panels = pack(self.recurrent_kernel.T)
        d_outputs = np.require(d_outputs, requirements=["C", "W"])  # as Numba compiled it

        def run(share: _Share) -> list[Floats]:
            d_carried = d_last_state[:, share.rows].copy()
            buffers = share.gates, share.recurrent, share.states
            self.cell.backward(*buffers, panels, d_outputs[share.rows], d_carried)
            d_state[:, share.rows] = d_carried

            d_gates, d_recurrent = _flat(share.gates), _flat(share.recurrent)
            d_recurrent_kernel = _flat(share.states[0, :-1]).T @ d_recurrent
            if self.lookup is None:
                d_kernel = _flat(share.inputs).T @ d_gates
                np.matmul(d_gates, self.kernel.T, out=_flat(share.inputs))
                d_inputs[share.rows] = share.inputs.swapaxes(0, 1)
                d_table = []
            else:
                table, ids = self.lookup
                d_gates = _add_by_id(d_gates, ids[:, share.rows].ravel(), len(table))  # [V, G]
                d_kernel, d_table = table.T @ d_gates, [d_gates @ self.kernel.T]
            products = [d_gates] if share.recurrent is share.gates else [d_gates, d_recurrent]
            d_bias = np.stack([np.ones(len(each), np.float32) @ each for each in products])
            return [d_kernel, d_recurrent_kernel, d_bias, *d_table]

        gradients = add_up(self.threads.map(run, self.shares))
        return [d_inputs if self.lookup is None else gradients[3], d_state, *gradients[:3]]


def _flat(array: Floats) -> Floats:
    return array.reshape(-1, array.shape[-1])


@njit(nogil=True, cache=True)
def _add_by_id(rows: Floats, ids: Ints, vocab_size: int) -> Floats:
    totals = np.zeros((vocab_size, rows.shape[1]), np.float32)
    for row, target in enumerate(ids):
        for column in range(0, rows.shape[1], LANES):
            store(totals, target, column, load(totals, target, column) + load(rows, row, column))
    return totals
