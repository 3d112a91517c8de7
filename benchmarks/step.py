"""Time a whole training step of charrnn, stock Keras and PyTorch, in turn.

    python benchmarks/step.py [--device gpu]

Each contender lives in a process of its own and sleeps while the others run. A round gives each
a short turn, so a machine whose speed drifts treats them alike; ratios are taken within a round.
"""

import argparse
import itertools
import multiprocessing
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from common import describe_machine, print_header, print_row

BATCH, LENGTH, VOCAB, LAYERS = 50, 50, 65, 2
CASES = [("lstm", 128), ("lstm", 512), ("gru", 128)]
MATRIX = 2048
X, Y = np.random.default_rng(0).integers(VOCAB, size=(2, BATCH, LENGTH), dtype=np.int32)

# A step carries the state, clips the gradient, updates with Adam, and waits for the device.
Step = Callable[[], object]


def charrnn_steps(device: str) -> Callable[[str, int], Step]:
    from charrnn.framework import import_tensorflow

    import_tensorflow()
    from charrnn.training.cluster import Cluster
    from charrnn.training.devices import Devices

    from charrnn.architecture import Architecture
    from charrnn.options import TrainOptions
    from charrnn.training.step import Trainer

    def make(cell: str, width: int) -> Step:
        plan = TrainOptions(model=cell, optimizer="adam", weight_decay=0, device=device)
        trainer = Trainer(plan, Architecture(cell, width, LAYERS, VOCAB), Devices(plan, Cluster()))
        state, carry = trainer.model.zero_state(BATCH), np.ones(BATCH, np.float32)

        def step() -> float:
            nonlocal state
            _, norm, state = trainer.step(X, Y, carry, state, np.array(0), np.array(0.002, "f"))
            return float(norm)

        return step

    return make


def keras_steps(device: str) -> Callable[[str, int], Step]:
    from charrnn.framework import import_tensorflow

    tf = import_tensorflow()
    import keras

    gpus = tf.config.list_physical_devices("GPU")[: device == "gpu"]
    tf.config.set_visible_devices(gpus, "GPU")
    for gpu in gpus:
        tf.config.experimental.set_memory_growth(gpu, True)

    def make(cell: str, width: int) -> Step:
        layer = getattr(keras.layers, cell.upper())
        model = keras.Sequential(
            [
                keras.Input(batch_shape=X.shape, dtype="int32"),
                keras.layers.Embedding(VOCAB, width),
                *(layer(width, return_sequences=True, stateful=True) for _ in range(LAYERS)),
                keras.layers.Dense(VOCAB),
            ]
        )
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.Adam(0.002, global_clipnorm=5), loss, jit_compile=False)
        traced = tf.function(model.train_step)
        return lambda: float(traced((X, Y))["loss"])

    return make


def torch_steps(device: str) -> Callable[[str, int], Step]:
    import torch
    from torch import nn

    place = "cuda" if device == "gpu" else "cpu"

    def make(cell: str, width: int) -> Step:
        embedding, head = nn.Embedding(VOCAB, width), nn.Linear(width, VOCAB)
        layers = getattr(nn, cell.upper())(width, width, LAYERS, batch_first=True)
        weights = list(nn.ModuleList([embedding, layers, head]).to(place).parameters())
        optimizer, state = torch.optim.Adam(weights, 0.002), None

        def step() -> float:
            nonlocal state
            x, y = (torch.from_numpy(ids).to(place).long() for ids in (X, Y))
            outputs, state = layers(embedding(x), state)
            state = tuple(part.detach() for part in state) if cell == "lstm" else state.detach()
            optimizer.zero_grad()
            nn.functional.cross_entropy(head(outputs).flatten(0, 1), y.flatten()).backward()
            norm = nn.utils.clip_grad_norm_(weights, 5)
            optimizer.step()
            return float(norm)

        return step

    return make


def matrix_products(device: str) -> Callable[[str, int], Step]:
    matrix: Any = np.ones((MATRIX, MATRIX), np.float32)
    if device == "gpu":
        import torch

        matrix = torch.from_numpy(matrix).cuda()
    return lambda *_: lambda: float((matrix @ matrix)[0, 0])


CONTENDERS = [charrnn_steps, keras_steps, torch_steps, matrix_products]


def serve(contender: Any, device: str, pipe: Connection) -> None:
    """Answer each request with the median seconds of a step, over one turn."""
    make, steps = contender(device), {}
    while True:
        case, seconds = pipe.recv()
        step = steps[case] = steps.get(case) or make(*case)
        step()
        marks = [time.perf_counter()]
        while len(marks) < 3 or marks[-1] - marks[0] < seconds:
            step()
            marks.append(time.perf_counter())
        time.sleep(0.2)  # thread pools spin for a while, and would disturb the next turn
        pipe.send(statistics.median(b - a for a, b in itertools.pairwise(marks)))


def our_flops(cell: str, width: int, device: str) -> float:
    """Of the products that we really do: the fused kernel looks the first layer's input up."""
    matrices = 2 * LAYERS - (device == "cpu")
    gates = 4 if cell == "lstm" else 3
    return 6 * X.size * width * (matrices * gates * width + VOCAB)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--turn", type=float, default=1.0, help="seconds")
    args = parser.parse_args()

    context, pipes = multiprocessing.get_context("spawn"), []
    for contender in CONTENDERS:
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(contender, args.device, theirs), daemon=True).start()
        theirs.close()
        pipes.append(ours)

    def one_round(case: tuple[str, int], seconds: float) -> list[float]:
        return [pipe.send((case, seconds)) or pipe.recv() for pipe in pipes]

    print(f"{args.device}: {describe_machine('tensorflow', 'keras', 'torch', 'numba')}\n")
    ratios = "Over PyTorch (range)", "Over Keras", "Share of matrix rate"
    print_header("Network", "charrnn ms", "Keras ms", "PyTorch ms", *ratios)
    for cell, width in CASES:
        one_round((cell, width), 0)  # building and tracing
        rounds = [one_round((cell, width), args.turn) for _ in range(args.rounds)]
        ours, keras, torch, product = np.transpose(rounds)
        rate, over = 2 * MATRIX**3 / product, torch / ours
        share = np.median(our_flops(cell, width, args.device) / ours / rate)
        print_row(
            f"{LAYERS} x {width} {cell.upper()}",
            *(f"{1000 * np.median(times):.1f}" for times in (ours, keras, torch)),
            f"{np.median(over):.2f} ({over.min():.2f} to {over.max():.2f})",
            f"{np.median(keras / ours):.2f}",
            f"{share:.0%} of {np.median(rate) / 1e9:.0f} GFLOP/s",
        )


if __name__ == "__main__":
    main()
