"""Default runs from the starter and from scratch: held-out loss, real words and time.

    python benchmarks/starter.py poems.txt:22000 play.txt --words TEXTS

FILE:N takes a file's first N characters. Every run trains on the first 90%, as a whole process, and
the last 10% is only scored, with unknown characters counted as `charrnn evaluate` counts them.
Real words are those of four letters or more, in 6,000 characters at
temperature 0.8, that the training text or a file in the folder --words has. Other flags go to both.
"""

import argparse
import json
import re
import tempfile
from pathlib import Path

from common import CHARRNN, describe_machine, print_header, print_row, run

import charrnn


def words_of(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]{4,}", text.lower())


def measure(folder: Path, flags: list[str], known: set[str]) -> tuple[str, float, float, float]:
    """The start that it had, its loss, its share of real words, and its seconds."""
    places = "--data", folder / "train.txt", "--save_dir", folder / "run", "--log_dir", folder
    seconds = run(*CHARRNN, "train", *places, *flags).seconds
    model = charrnn.load(folder / "run")
    samples = model.generate(n=1000, num_samples=6, temperature=0.8, seed=1)
    written = [word for sample in samples for word in words_of(sample)[:-1]]  # the last is cut
    real = sum(word in known for word in written) / max(len(written), 1)
    start = json.loads((folder / "run/run.json").read_text())["start"]
    return start, model.score_files(data=folder / "held_out.txt").loss, real, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("texts", nargs="+")
    parser.add_argument("--words", type=Path, help="a folder of .txt files")
    parser.add_argument("--seed", default="1")
    args, flags = parser.parse_known_args()
    dictionary: set[str] = set()
    for path in args.words.rglob("*.txt") if args.words else ():
        dictionary.update(words_of(path.read_text("utf-8")))

    print(f"{describe_machine('tensorflow')}\n")
    figures = "Loss", "Real words", "Seconds"
    print_header("Text", "Start", *figures, *(f"{f}, from scratch" for f in figures), "Time ratio")
    for name in args.texts:
        path, _, most = name.rpartition(":") if re.search(r":\d+$", name) else (name, "", "")
        text = Path(path).read_text("utf-8")[: int(most) if most else None]
        with tempfile.TemporaryDirectory() as place:
            folder, cut = Path(place), len(text) * 9 // 10
            (folder / "train.txt").write_text(text[:cut], "utf-8")
            (folder / "held_out.txt").write_text(text[cut:], "utf-8")
            known, seeded = dictionary | set(words_of(text[:cut])), [*flags, "--seed", args.seed]
            runs = [measure(folder, seeded + more, known) for more in ([], ["--from_scratch"])]
        cells = [(f"{loss:.3f}", f"{real:.0%}", f"{took:.0f}") for _, loss, real, took in runs]
        ratio = f"{runs[0][-1] / runs[1][-1]:.2f}"
        print_row(Path(name).name, runs[0][0], *cells[0], *cells[1], ratio)


if __name__ == "__main__":
    main()
