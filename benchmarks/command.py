"""Time the whole default command, beside a plain PyTorch script that starts from the same weights.

    python benchmarks/command.py [TEXT] [--checkout OLDER_CHECKOUT]

Both train on the text's first 90% with the same batches, and validate on the rest. The script first
tries several learning rates and lengths, and the best loss that it finds is the target. The second
table is for `python train.py` with no flags, here and in another checkout. Their validation texts
may differ, so its loss comes from a separate run on the first 90%.
"""

import argparse
import math
import re
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import CHARRNN, Finished, describe_machine, print_header, print_row, run

import charrnn
from charrnn.data.examples import FABLES
from charrnn.store.lookup import load_model
from charrnn.store.run_folder import RunFolder

HERE = Path(__file__).resolve().parent
PEER_RATES = 0.0005, 0.001, 0.002, 0.004
LOSS = r"(?:val_loss =|Best validation loss:) ([\d.]+\d)"  # Only the summary has the blend's.
ROW_LENGTH, WARMUP = 200, 200  # charrnn validates on rows of about this size.


def losses_of(result: Finished) -> list[tuple[float, float]]:
    """Return the time and the value of each validation loss."""
    found = ((seconds, re.search(LOSS, line)) for seconds, line in result.lines)
    return [(seconds, float(match[1])) for seconds, match in found if match]


def best_loss(result: Finished) -> float:
    return min(loss for _, loss in losses_of(result))


def write_job(folder: Path, train: str, val: str) -> int:
    """Give the peer the first weights and the sizes of the run in `folder`. Return its steps."""
    start = load_model(folder / "run/checkpoints/step-00000000.safetensors")
    config = RunFolder(folder / "run").read_record().config
    ids, val_ids = (start.tokenizer.encode(text).astype(np.int64) for text in (train, val))
    first = np.arange(0, len(val_ids) - 1, ROW_LENGTH)[:, None]
    positions = np.maximum(first - WARMUP, 0) + np.arange(WARMUP + ROW_LENGTH + 1)
    end = np.minimum(first + ROW_LENGTH, len(val_ids) - 1)
    np.savez(
        folder / "job.npz",
        **start.weights,
        **config.pick(["seq_length", "val_every"]),
        train=ids[: len(ids) - len(ids) % config.batch_size].reshape(config.batch_size, -1),
        val=val_ids.take(positions, mode="clip"),
        is_scored=(first <= positions[:, :-1]) & (positions[:, :-1] < end),
    )
    return config.max_steps


def race(train: str, val: str, folder: Path, rounds: int) -> None:
    ours = *CHARRNN, "train", "--data", "a.txt", "--val_data", "b.txt", "--seed", 1
    run(*ours, "--save_dir", "run", "--save_every", 100_000, cwd=folder)  # This keeps step 0.
    steps = write_job(folder, train, val)
    script = sys.executable, HERE / "plain_pytorch.py", folder / "job.npz"
    rate = min(PEER_RATES, key=lambda rate: best_loss(run(*script, rate, steps)))
    tried = {
        count: best_loss(run(*script, rate, count)) for count in (steps // 2, steps, 2 * steps)
    }
    count, target = min(tried.items(), key=lambda item: item[1])

    commands = {"charrnn": ours, f"PyTorch, {count} steps at {rate}": (*script, rate, count)}
    turns = [[run(*words, cwd=folder) for words in commands.values()] for _ in range(rounds)]
    print_header("Program", f"Seconds to {target:.3f}", "Seconds in all", "Best loss", "Peak MB")
    for name, results in zip(commands, zip(*turns, strict=True), strict=True):
        reached = (
            min(
                (seconds for seconds, loss in losses_of(result) if loss <= target), default=math.inf
            )
            for result in results
        )
        times = statistics.median(reached), statistics.median(r.seconds for r in results)
        cells = (f"{seconds:.1f}" for seconds in times)
        print_row(name, *cells, best_loss(results[0]), f"{results[0].peak_mb:.0f}")


def without_flags(checkouts: list[Path], folder: Path, rounds: int) -> None:
    def measure(checkout: Path, seed: int) -> list[float]:
        train, save = (sys.executable, checkout / "train.py"), folder / "save"
        shutil.rmtree(save, ignore_errors=True)
        result = run(*train, cwd=folder)
        sizes = {path: path.stat().st_size / 1e6 for path in save.rglob("*")}
        importing = run(sys.executable, "-c", "import tensorflow").seconds
        shutil.rmtree(save)
        run(*train, "--data", "a.txt", "--seed", seed, cwd=folder)
        loss = charrnn.load(save).score_files(data=folder / "b.txt").loss
        times = result.seconds, result.lines[0][0] / importing
        return [*times, loss, result.peak_mb, sum(sizes.values()), sizes[save / "report.html"]]

    turns = [[measure(checkout, seed) for checkout in checkouts] for seed in range(1, rounds + 1)]
    first_line = "First line, over TensorFlow's import"
    print_header("Checkout", "Seconds", first_line, "Loss", "Peak MB", "Folder MB", "Report MB")
    for checkout, values in zip(checkouts, np.median(turns, axis=0), strict=True):
        print_row(checkout.name, *(f"{value:.4g}" for value in values))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, nargs="?", default=FABLES)
    parser.add_argument("--checkout", type=Path, nargs="*", default=[])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    print(f"{describe_machine('tensorflow', 'torch')}\n")
    text = args.text.read_text("utf-8")
    train, val = text[: len(text) * 9 // 10], text[len(text) * 9 // 10 :]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "a.txt").write_text(train, "utf-8")
        (folder / "b.txt").write_text(val, "utf-8")
        race(train, val, folder, args.rounds)
        if args.checkout:
            print()
            checkouts = [HERE.parent, *map(Path.resolve, args.checkout)]
            without_flags(checkouts, folder, args.rounds)


if __name__ == "__main__":
    main()
