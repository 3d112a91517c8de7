"""Remake a pretrained model from its recipe. Run the command again to resume after a stop.

python scripts/pretrain.py scripts/recipes/starter.toml CORPORA WORK --avoid SCORED...
"""

import argparse
import dataclasses
import itertools
import random
import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

import charrnn
from charrnn.model_card import ModelCard
from charrnn.store.lookup import load_model
from charrnn.store.model_file import write_model
from charrnn.store.run_folder import RunFolder

PIECE_CHARS = 3000  # Pieces are shuffled, so that each row of a batch meets many authors.
# A piece is skipped if it shares SHINGLE + STRIDE bytes of letters with a scored text. That is
# about 10 English words, 4 Russian words or 16 Chinese characters.
SHINGLE, STRIDE = 40, 8
TRAINING = {
    "public": True,
    "num_layers": 2,
    "batch_size": 80,
    "seq_length": 100,
    "learning_rate": 0.005,
    "muon_interval": 1,
    "dropout": 0.0,
    "weight_dropout": 0.0,
    "val_frac": 0.003,
    "val_every": 500,
    "seed": 1,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", type=Path, help="a .toml file like those in scripts/recipes")
    parser.add_argument("corpora", type=Path, help="the folder in which [mix] finds UTF-8 texts")
    parser.add_argument("work", type=Path, help="the folder for the run and the finished model")
    parser.add_argument("--avoid", type=Path, nargs="*", default=[], help="texts to be scored")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    print(f"Wrote {package(args.recipe, pretrain(args.recipe, args))}")


def pretrain(recipe_file: Path, args: argparse.Namespace) -> Path:
    """Train the recipe's model, after the one that it starts from, and return its file."""
    recipe: dict[str, Any] = tomllib.loads(recipe_file.read_text("utf-8"))
    folder = args.work / recipe_file.stem
    trained = folder / "trained.safetensors"
    if trained.exists():
        return trained
    settings = TRAINING | recipe["train"]
    if "start" in recipe:
        settings["init_from"] = str(pretrain(recipe_file.with_stem(recipe["start"]), args))

    corpus = folder / "corpus.txt"
    if not corpus.exists():
        text = mix(args.corpora, recipe["mix"], recipe["vocab_size"], args.avoid)
        folder.mkdir(parents=True, exist_ok=True)
        corpus.write_text(text, "utf-8")
    paths = {"data": str(corpus), "save_dir": str(folder / "run"), "log_dir": str(folder / "logs")}
    charrnn.train(**paths, resume=True, threads=args.threads, **settings)
    record = RunFolder(folder / "run").read_record()
    if not record or record.state != "finished":
        raise SystemExit("Training has stopped early. Run this command again to resume.")
    write_model(trained, load_model(folder / "run"))
    return trained


def package(recipe_file: Path, trained: Path) -> Path:
    """Add the model's card, and halve the file's size."""
    recipe, model = tomllib.loads(recipe_file.read_text("utf-8")), load_model(trained)
    counts = Counter(trained.with_name("corpus.txt").read_text("utf-8"))
    frequencies = [float(f"{counts[char] / counts.total():.3g}") for char in model.tokenizer.tokens]
    card = msgspec.convert({"frequencies": frequencies, "recipe": {}} | recipe["card"], ModelCard)
    weights = {name: weight.astype(np.float16) for name, weight in model.weights.items()}
    path = trained.parents[1] / f"{card.name}.safetensors"
    write_model(path, dataclasses.replace(model, weights=weights, card=card, run_id=""))
    return path


def mix(corpora: Path, millions: dict[str, float], vocab_size: int, scored: Iterable[Path]) -> str:
    """Take so many million characters from the files that match each pattern. Where the files have
    fewer, they are repeated."""
    avoided = {shingle for path in scored for shingle in shingles(path.read_text("utf-8"), 1)}
    rng, chosen = random.Random(0), []
    for pattern, amount in millions.items():
        texts = (path.read_text("utf-8") for path in sorted(corpora.glob(pattern)))
        found = [piece for text in texts for piece in pieces(text)]
        kept = [piece for piece in found if avoided.isdisjoint(shingles(piece, STRIDE))]
        if not kept:
            raise SystemExit(f"No text in {corpora} matches {pattern}.")
        print(f"{pattern}: {sum(map(len, kept)):,} characters; {len(found) - len(kept)} skipped.")
        rng.shuffle(kept)
        wanted = amount * 1e6
        for piece in itertools.cycle(kept):
            chosen.append(piece)
            wanted -= len(piece)
            if wanted <= 0:
                break
    rng.shuffle(chosen)
    text = "".join(chosen)
    common = {char for char, _ in Counter(text).most_common(vocab_size)}
    return "".join(line for line in text.splitlines(keepends=True) if common.issuperset(line))


def pieces(text: str) -> Iterator[str]:
    """Each piece ends with a paragraph, or with a line if no paragraph ends soon."""
    start = 0
    while (line_end := text.find("\n", start + PIECE_CHARS)) >= 0:
        blank_line = text.find("\n\n", line_end, line_end + PIECE_CHARS)
        end = blank_line + 2 if blank_line >= 0 else line_end + 1
        yield text[start:end]
        start = end
    yield text[start:].rstrip() + "\n\n"


def shingles(text: str, stride: int) -> Iterator[bytes]:
    letters = re.sub(r"[\W\d_]+", "", text.lower()).encode()
    return (letters[first : first + SHINGLE] for first in range(0, len(letters) - SHINGLE, stride))


if __name__ == "__main__":
    main()
