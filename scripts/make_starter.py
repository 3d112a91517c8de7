"""Pretrain the starter on a folder of texts. Run it again to go on after a stop.

python scripts/make_starter.py TEXTS WORK --avoid SCORED...
"""

import argparse
import dataclasses
import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

import charrnn
from charrnn.store.lookup import load_model
from charrnn.store.model_file import write_model

PIECE_CHARS = 3000  # pieces are shuffled, so that each row of a batch meets many authors
COMMONEST_CHARS = 112
SHARED_WORDS = 8  # a piece that shares a phrase this long with a scored text is left out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path, help="a folder of .txt files in UTF-8")
    parser.add_argument("work", type=Path, help="for the run, and then starter.safetensors")
    parser.add_argument("--avoid", type=Path, nargs="*", default=[], help="texts to be scored")
    parser.add_argument("--steps", type=int, default=9500)
    args = parser.parse_args()

    args.work.mkdir(parents=True, exist_ok=True)
    corpus = args.work / "corpus.txt"
    corpus.write_text(mix(sorted(args.texts.rglob("*.txt")), args.avoid), "utf-8")
    pretrain(corpus, args.work, args.steps)

    model = load_model(args.work / "run")
    halved = {name: weight.astype(np.float16) for name, weight in model.weights.items()}
    write_model(args.work / "starter.safetensors", dataclasses.replace(model, weights=halved))


def mix(texts: Iterable[Path], scored: Iterable[Path]) -> str:
    every = [piece for path in texts for piece in pieces(path.read_text("utf-8"))]
    common = {char for char, _ in Counter("".join(every)).most_common(COMMONEST_CHARS)}
    avoided = {phrase for path in scored for phrase in phrases(path.read_text("utf-8"))}
    kept = [each for each in every if set(each) <= common and avoided.isdisjoint(phrases(each))]
    print(f"Kept {len(kept):,} of {len(every):,} pieces: {sum(map(len, kept)):,} characters.")
    random.Random(0).shuffle(kept)
    return "".join(kept)


def pieces(text: str) -> Iterator[str]:
    """Each ends with a paragraph."""
    start = 0
    while (end := text.find("\n\n", start + PIECE_CHARS)) >= 0:
        yield text[start : end + 2]
        start = end + 2
    yield text[start:].rstrip() + "\n\n"


def phrases(text: str) -> Iterator[tuple[str, ...]]:
    words = re.findall(r"[a-z]+", text.lower())
    return zip(*(words[first:] for first in range(SHARED_WORDS)), strict=False)


def pretrain(corpus: Path, work: Path, steps: int) -> None:
    charrnn.train(
        data=str(corpus),
        save_dir=str(work / "run"),
        log_dir=str(work / "logs"),
        resume=True,
        rnn_size=384,
        num_layers=2,
        batch_size=80,
        seq_length=100,
        max_steps=steps,
        learning_rate=0.005,
        dropout=0.0,
        weight_dropout=0.0,
        val_frac=0.003,
        val_every=500,
        seed=1,
    )


if __name__ == "__main__":
    main()
