"""Characters a second when generating and scoring, beside onnxruntime on the same model.

    python benchmarks/inference.py SAVE_DIR

The model must be one of running text.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from common import CHARRNN, describe_machine, print_header, print_row, run

import charrnn

ROUNDS = 5
ONE, EACH_OF_MANY, SCORED = 10_000, 500, 20_000


class Peer:
    """The same jobs, with onnxruntime for the network."""

    def __init__(self, path: Path, vocabulary: tuple[str, ...]) -> None:
        self.session, self.vocabulary = onnxruntime.InferenceSession(path), vocabulary

    def zero_state(self, rows: int) -> np.ndarray:
        layers, parts, _, width = self.session.get_inputs()[1].shape
        return np.zeros((layers, parts, rows, width), np.float32)

    def generate(self, rows: int, n: int) -> list[str]:
        ids, state, drawn = np.zeros((rows, 1), np.int64), self.zero_state(rows), []
        noise = np.random.default_rng(0).standard_exponential(
            (n, rows, 1, len(self.vocabulary)), "f"
        )
        for gumbel in -np.log(noise + 1e-30):
            logits, state = self.session.run(None, {"ids": ids, "state": state})
            ids = (logits + gumbel).argmax(-1)
            drawn.append(ids)
        return ["".join(self.vocabulary[at] for at in row) for row in np.hstack(drawn).tolist()]

    def score(self, text: str) -> float:
        ids = np.array(list(map({char: at for at, char in enumerate(self.vocabulary)}.get, text)))
        (logits,), _ = self.session.run(None, {"ids": ids[None, :-1], "state": self.zero_state(1)})
        return (np.log(np.exp(logits).sum(-1)) - logits[np.arange(len(logits)), ids[1:]]).mean()


def seconds(job: Callable[[], object]) -> float:
    time.sleep(0.2)  # the other's threads spin for a while
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("save_dir")
    save_dir = parser.parse_args().save_dir
    model = charrnn.load(save_dir)
    with tempfile.TemporaryDirectory() as folder:
        run(*CHARRNN, "export", "--save_dir", save_dir, "--output", Path(folder, "model.onnx"))
        peer = Peer(Path(folder, "model.onnx"), model.vocabulary)
    text = model.generate(n=SCORED, seed=0)
    jobs = {
        "One sample": (ONE, lambda: "".join(model.stream(n=ONE)), lambda: peer.generate(1, ONE)),
        "100 at once": (
            100 * EACH_OF_MANY,
            lambda: model.generate(n=EACH_OF_MANY, num_samples=100),
            lambda: peer.generate(100, EACH_OF_MANY),
        ),
        "Scoring one stream": (SCORED, lambda: model.score(text), lambda: peer.score(text)),
    }
    rounds = [
        [[n / seconds(job) for job in pair] for n, *pair in jobs.values()] for _ in range(ROUNDS)
    ]
    ours, theirs = np.transpose(rounds)  # [job, round] each

    print(f"{model} on {describe_machine('numpy', 'onnxruntime')}\n")
    print_header("Job", "charrnn", "onnxruntime", "Over onnxruntime", "Over our one sample")
    for name, our, their in zip(jobs, ours, theirs, strict=True):
        rates = (f"{np.median(each):,.0f}" for each in (our, their))
        print_row(name, *rates, *(f"{np.median(our / each):.2f}" for each in (their, ours[0])))

    sample = *CHARRNN, "sample", "--save_dir", save_dir, "-n", 1
    framework = sys.executable, "-c", "import tensorflow"
    pairs = [(run(*sample).seconds, run(*framework).seconds) for _ in range(3)]
    start, importing = map(statistics.median, zip(*pairs, strict=True))
    print(
        f"\nsample -n 1: {start:.2f} s, {start / importing:.2f} of TensorFlow's {importing:.1f} s"
    )


if __name__ == "__main__":
    main()
