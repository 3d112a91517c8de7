"""Held-out loss against wall time, for the original's recipe and ours.

    python benchmarks/quality.py CORPUS.txt --plot docs/quality.png

Every run trains from scratch on the first 90% of the corpus, as a whole process. The last 10% is
only scored, with unknown characters counted as `charrnn evaluate` counts them. For a corpus
that comes as three files, name the other two as well:

    python benchmarks/quality.py train.txt --val_data valid.txt --test_data test.txt

Then the best model on validation is kept, and the test file is scored once, as one stream.
"""

import argparse
import json
import math
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from common import CHARRNN, Finished, describe_machine, print_header, print_row, run

RECIPES = {
    "default": [],
    "--minutes 1": ["--minutes", 1],
    "--minutes 5": ["--minutes", 5],
    # The rest of its 50 epochs only overfit.
    "--preset classic": ["--preset", "classic", "--num_epochs", 20, "--save_every", 1000],
}
TORCH_STEP = """
import statistics, timeit
from steps import Case, torch_step
print(statistics.median(timeit.repeat(torch_step(Case("lstm", 128)), number=1, repeat=60)))
"""


def train(folder: Path, flags: list[object]) -> tuple[Finished, dict[Path, float]]:
    """Also keeps a copy of every checkpoint, with the time at which it appeared."""
    places = "--save_dir", folder, "--log_dir", folder
    copies, began = {}, time.perf_counter()
    with ThreadPoolExecutor(1) as pool:
        process = pool.submit(run, *CHARRNN, "train", *places, "--from_scratch", "--public", *flags)
        while not process.done():
            time.sleep(0.5)
            for path in folder.glob("checkpoints/step-*"):
                if folder / path.name not in copies:
                    with suppress(FileNotFoundError):
                        copies[Path(shutil.copy(path, folder))] = time.perf_counter() - began
    return process.result(), copies


def cut(corpus: Path, folder: str) -> tuple[Path, Path]:
    text, parts = corpus.read_text("utf-8"), (Path(folder, "train.txt"), Path(folder, "test.txt"))
    parts[0].write_text(text[: len(text) * 9 // 10], "utf-8")
    parts[1].write_text(text[len(text) * 9 // 10 :], "utf-8")
    return parts


def loss(model: Path, text: Path, *flags: object) -> float:
    result = run(*CHARRNN, "evaluate", "--save_dir", model, "--data", text, "--json", *flags)
    return json.loads(result.output.splitlines()[-1])["loss"]


def torch_step_seconds() -> float:
    command = [sys.executable, "-c", TORCH_STEP]
    return float(subprocess.check_output(command, cwd=Path(__file__).parent))


def draw(curves: dict[str, list[tuple[float, float]]], path: str, title: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, points in curves.items():
        seconds, losses = zip(*points, strict=True)
        axes.plot([each / 60 for each in seconds], losses, marker="o", label=name)
    axes.set(xlabel="minutes, start-up included", ylabel="held-out loss (nats)", title=title)
    axes.set_xlim(left=0)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=len(curves))
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--val_data", type=Path)
    parser.add_argument("--test_data", type=Path)
    parser.add_argument("--plot", default="quality.png")
    parser.add_argument("--only", nargs="+", default=[""], help="such as: default classic")
    parser.add_argument("--seed", type=int, default=1)
    args, others = parser.parse_known_args()  # such as --tokens word

    print(f"{describe_machine('tensorflow', 'keras', 'torch')}\n")
    figures = (
        "Seconds",
        "In PyTorch steps",
        "Peak MB",
        "Loss",
        "Test bits per character",
        "With --context 256",
    )
    print_header("Recipe", "Width", "Steps", *figures)
    curves = {}
    with tempfile.TemporaryDirectory() as name:
        data, held_out = (args.corpus, args.test_data) if args.test_data else cut(args.corpus, name)
        validation = ["--val_data", args.val_data] if args.val_data else ["--val_frac", 0]
        shared = ["--data", data, *validation, "--seed", args.seed, *others]
        for index, (recipe, flags) in enumerate(RECIPES.items()):
            if not recipe.endswith(tuple(args.only)):
                continue
            folder, peer = Path(name, str(index)), torch_step_seconds()
            finished, checkpoints = train(folder, [*flags, *shared])
            peer = (peer + torch_step_seconds()) / 2
            record = json.loads((folder / "run.json").read_text())
            curves[recipe] = [(finished.seconds, loss(folder, held_out))]
            print_row(
                f"`{recipe}`" if flags else recipe,
                record["plan"]["rnn_size"],
                f"{record['step']:,}",
                f"{finished.seconds:.0f}",
                f"{finished.seconds / peer:,.0f}",
                f"{finished.peak_mb:.0f}",
                f"{curves[recipe][0][1]:.4f}",
                f"{curves[recipe][0][1] / math.log(2):.3f}",
                f"{loss(folder, held_out, '--context', 256):.4f}",
            )
            # Our schedules end at a rate of zero, so only their ends are models to use.
            if "classic" in flags:
                on_the_way = sorted(checkpoints.items())[1:-1]
                curves[recipe][:0] = [(at, loss(path, held_out)) for path, at in on_the_way]
                seconds, best = min(curves[recipe], key=lambda point: point[1])
                soon, near = next(point for point in curves[recipe] if point[1] < best + 0.01)
                print(
                    f"\nIts best is {best:.4f} at {seconds:.0f} s, and {near:.4f} at {soon:.0f} s."
                )
    draw(curves, args.plot, args.corpus.name)


if __name__ == "__main__":
    main()
