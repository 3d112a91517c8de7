"""Kill a run again and again at random moments, and see that it ends like an unbroken one.

    python benchmarks/soak.py CORPUS.txt --kills 50

The run saves at every step, so that many kills land inside a save. One kill in five comes during
start-up; the rest come while it trains.
"""

import argparse
import json
import random
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from common import CHARRNN, run
from safetensors.numpy import load_file

import charrnn

STEPS_PER_KILL = 40
SETTINGS = (
    "--rnn_size 32 --batch_size 10 --dropout 0.1 --weight_dropout 0.1 --seed 1 --val_every 50"
)


def outcome(folder: Path) -> tuple[dict[str, np.ndarray], list[object]]:
    last = load_file(max(folder.glob("checkpoints/step-*")))
    best = {f"best {name}": each for name, each in load_file(folder / "model.safetensors").items()}
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return last | best, [(row["step"], row["train_loss"], row.get("val_loss")) for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--kills", type=int, default=50)
    args, rng = parser.parse_args(), random.Random(0)

    with tempfile.TemporaryDirectory() as name:
        whole, broken = Path(name, "whole"), Path(name, "broken")
        command = [*CHARRNN, "train", "--resume", "--data", args.corpus, "--log_dir", name]
        command += [*SETTINGS.split(), "--max_steps", str(STEPS_PER_KILL * args.kills)]
        run(*command, "--save_dir", whole)
        command += ["--save_dir", str(broken), "--save_every", "1"]
        start_up, inside_a_write = 5.0, 0
        for kill in range(args.kills):
            began, pipes = (
                time.perf_counter(),
                {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT},
            )
            with subprocess.Popen(command, **pipes) as process:
                if kill % 5:
                    next(line for line in process.stdout if line.startswith(b"Length"))
                    start_up = time.perf_counter() - began
                    next(line for line in process.stdout if b"train_loss" in line)
                time.sleep(rng.uniform(0, 0.3 if kill % 5 else start_up + 1))
                if process.poll() is not None:
                    raise SystemExit(f"It ended by itself:\n{process.stdout.read().decode()}")
                process.kill()
            inside_a_write += any(broken.rglob("*.partial"))
            if kill:
                charrnn.load(broken)
        run(*command)
        (tensors, rows), (expected, expected_rows) = outcome(broken), outcome(whole)
        same = all(np.array_equal(tensors[key], expected[key]) for key in expected)
        restarted = (broken / "previous").exists()

    print(f"{args.kills} kills, {inside_a_write} of them inside a write.")
    print(f"Same bits: {same}. Same metrics: {rows == expected_rows}. Started over: {restarted}.")
    raise SystemExit(not same or rows != expected_rows or restarted)


if __name__ == "__main__":
    main()
