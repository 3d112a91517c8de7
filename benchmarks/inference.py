"""Measure characters per second in generation and scoring, compared with onnxruntime.

    python benchmarks/inference.py SAVE_DIR [SAVE_DIR ...]

The models must be trained on continuous text. Loading and compiling are not timed.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import CHARRNN, describe_machine, print_header, print_row, run
from rounds import Job, contest, with_range

import charrnn

PLAIN = {
    "particles": 1
}  # The peer only samples, too. Unlike charrnn, it does not check for copies.


class Case(NamedTuple):
    name: str
    samples: int  # Zero means that the case measures scoring.
    length: int
    save_dir: str = ""

    def text(self) -> str:
        return charrnn.load(self.save_dir).generate(
            n=self.length, seed=0, allow_copies=True, **PLAIN
        )


CASES = [
    Case("One sample of 500", 1, 500),  # This is too short for compiling to pay off.
    Case("100 samples of 2,000", 100, 2000),
    Case("Scoring 20,000", 0, 20_000),
]


def charrnn_job(case: Case, allow_copies: bool = False) -> Job:
    model = charrnn.load(case.save_dir)
    if not case.samples:
        text = case.text()
        return lambda: model.score(text)
    options = PLAIN | {"n": case.length, "allow_copies": allow_copies}
    if case.samples == 1:
        return lambda: "".join(model.stream(**options))
    return lambda: model.generate(num_samples=case.samples, **options)


def unchecked_job(case: Case) -> Job:
    return charrnn_job(case, allow_copies=True)


def onnxruntime_job(case: Case) -> Job:
    import onnxruntime

    model, batch_size = charrnn.load(case.save_dir), max(case.samples, 1)
    with tempfile.TemporaryDirectory() as folder:
        model.export(Path(folder, "model.onnx"))
        session = onnxruntime.InferenceSession(Path(folder, "model.onnx"))
    tokens, (layers, parts, _, width) = model.vocabulary, session.get_inputs()[1].shape
    zero_state = np.zeros((layers, parts, batch_size, width), np.float32)
    text = "" if case.samples else case.text()

    def generate() -> list[str]:
        ids, state, sampled = np.zeros((batch_size, 1), np.int64), zero_state, []
        shape = case.length, batch_size, 1, len(tokens)
        for gumbel in -np.log(np.random.default_rng(0).standard_exponential(shape, "f") + 1e-30):
            logits, state = session.run(None, {"ids": ids, "state": state})
            ids = (logits + gumbel).argmax(-1)
            sampled.append(ids)
        return ["".join(tokens[index] for index in row) for row in np.hstack(sampled).tolist()]

    def score() -> float:
        id_of = {char: index for index, char in enumerate(tokens)}
        ids = np.array(list(map(id_of.get, text)))
        (logits,), _ = session.run(None, {"ids": ids[None, :-1], "state": zero_state})
        return (np.log(np.exp(logits).sum(-1)) - logits[np.arange(len(logits)), ids[1:]]).mean()

    return generate if case.samples else score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("save_dirs", nargs="+")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    print(describe_machine("numpy", "llvmlite", "onnxruntime"))
    with contest([charrnn_job, unchecked_job, onnxruntime_job], args.rounds, turn=0.3) as measure:
        for save_dir in args.save_dirs:
            print(f"\n{charrnn.load(save_dir)}\n")
            print_header("Job", "charrnn", "--allow_copies", "onnxruntime", "Speed-up", "Check")
            for case in CASES:
                seconds = measure(case._replace(save_dir=save_dir))
                ours, unchecked, theirs = rates = max(case.samples, 1) * case.length / seconds
                medians = (f"{np.median(rate):,.0f}" for rate in rates)
                print_row(
                    case.name, *medians, with_range(ours / theirs), with_range(unchecked / ours)
                )

    sample = *CHARRNN, "sample", "--save_dir", args.save_dirs[0], "-n", 1
    framework = sys.executable, "-c", "import tensorflow"
    pairs = [(run(*sample).seconds, run(*framework).seconds) for _ in range(3)]
    start, importing = map(statistics.median, zip(*pairs, strict=True))
    print(f"\nsample -n 1: {start:.2f} s. Importing TensorFlow takes {importing:.1f} s.")


if __name__ == "__main__":
    main()
