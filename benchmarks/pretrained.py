"""Measure default runs on small texts: the held-out loss, the real words and the time.

    python benchmarks/pretrained.py poems.txt:25000 play.txt --words TEXTS

FILE:N takes a file's first N characters. Each run is a whole process that trains on the first 90%,
and the rest is scored as in `charrnn evaluate`. Real words are those of four letters or more, in
6,000 characters of plain samples at temperature 0.8, that occur in the training text or in a file
in the folder --words. --starts also trains from each start. Other flags go to every run.
"""

import argparse
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from common import CHARRNN, describe_machine, print_header, print_row, run

import charrnn
from charrnn.store.run_folder import RunFolder


class Result(NamedTuple):
    start: str
    loss: float
    real_words: float
    seconds: float


def words_of(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]{4,}", text.lower())


def measure(folder: Path, flags: list[str], known: set[str]) -> Result:
    paths = "--data", folder / "train.txt", "--save_dir", folder / "run", "--log_dir", folder
    seconds = run(*CHARRNN, "train", *paths, *flags).seconds
    model = charrnn.load(folder / "run")
    samples = model.generate(n=1000, num_samples=6, temperature=0.8, particles=1, seed=1)
    words = [word for sample in samples for word in words_of(sample)[:-1]]  # The last one is cut.
    return Result(
        start=RunFolder(folder / "run").read_record().config.init_from or "scratch",
        loss=model.score_files(data=folder / "held_out.txt").loss,
        real_words=sum(word in known for word in words) / max(len(words), 1),
        seconds=seconds,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("texts", nargs="+")
    parser.add_argument("--words", type=Path, help="a folder of .txt files")
    parser.add_argument("--starts", nargs="+", default=[], help="scratch, or a model's name")
    parser.add_argument("--seed", default="1")
    args, flags = parser.parse_known_args()
    dictionary: set[str] = set()
    for path in args.words.rglob("*.txt") if args.words else ():
        dictionary.update(words_of(path.read_text("utf-8")))

    print(f"{describe_machine('tensorflow')}\n")
    print_header("Text", "Start", "Loss", "Real words", "Seconds", *args.starts)
    starts = [
        ["--from_scratch"] if name == "scratch" else ["--init_from", name] for name in args.starts
    ]
    for name in args.texts:
        path, _, limit = name.rpartition(":") if re.search(r":\d+$", name) else (name, "", "")
        text = Path(path).read_text("utf-8")[: int(limit) if limit else None]
        with tempfile.TemporaryDirectory() as temporary:
            folder, cut = Path(temporary), len(text) * 9 // 10
            (folder / "train.txt").write_text(text[:cut], "utf-8")
            (folder / "held_out.txt").write_text(text[cut:], "utf-8")
            known, seeded = dictionary | set(words_of(text[:cut])), [*flags, "--seed", args.seed]
            default, *others = (measure(folder, seeded + start, known) for start in [[], *starts])
        cells = f"{default.loss:.3f}", f"{default.real_words:.0%}", f"{default.seconds:.0f}"
        print_row(Path(name).name, default.start, *cells, *(f"{run.loss:.3f}" for run in others))


if __name__ == "__main__":
    main()
