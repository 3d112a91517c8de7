"""How good default samples are: an outside model's loss on them, their variety and their repeats.

    python benchmarks/samples.py book.txt poems.txt

Each text gets a default run. Every method then generates six samples of 900 characters for each
seed. A dull or looping text also gets a low loss, so the three figures only count together.
"""

import argparse
import re
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from common import CHARRNN, describe_machine, print_header, print_row, run

import charrnn

JUDGE = "HuggingFaceTB/SmolLM2-135M"
NUM_SAMPLES, SAMPLE_CHARS, VARIETY_WORDS = 6, 900, 600
METHODS: dict[str, dict[str, Any]] = {
    "Plain sampling at 1": {"particles": 1},
    "Plain sampling at 0.6": {"particles": 1, "temperature": 0.6},
    "The default": {},
}


@cache
def load_judge() -> tuple[Any, Any]:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    return AutoTokenizer.from_pretrained(JUDGE), AutoModelForCausalLM.from_pretrained(JUDGE).float()


def judge(samples: Sequence[str]) -> float:
    """Return the judge's loss in nats per character, with white space collapsed."""
    import torch

    (tokenizer, model), nats, chars = load_judge(), 0.0, 0
    for sample in samples:
        text = " ".join(sample.split())
        ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(text)]])
        with torch.no_grad():
            nats += model(ids, labels=ids).loss.item() * (ids.shape[1] - 1)
        chars += len(text)
    return nats / chars


def words_of(text: str) -> list[str]:
    return re.findall(r"[^\W_]+(?:['\u2019][^\W_]+)*", text.lower())


def variety(samples: Sequence[str]) -> float:
    """Return the fraction of distinct words among the first 600."""
    words = words_of(" ".join(samples))[:VARIETY_WORDS]
    return len(set(words)) / len(words)


def repeats(samples: Sequence[str]) -> float:
    """Return the fraction of word trigrams that occurred earlier in the same sample."""
    repeated = total = 0
    for words in map(words_of, samples):
        trigrams = list(zip(words, words[1:], words[2:], strict=False))
        repeated += len(trigrams) - len(set(trigrams))
        total += len(trigrams)
    return repeated / total


def passages(text: str, seed: int, num_seeds: int) -> list[str]:
    """Return evenly spaced passages of the real text. Each seed gets other ones."""
    stride = (len(text) - SAMPLE_CHARS) // (NUM_SAMPLES * num_seeds)
    starts = [(index * num_seeds + seed) * stride for index in range(NUM_SAMPLES)]
    return [text[start : start + SAMPLE_CHARS] for start in starts]


def print_scores(name: str, method: str, groups: Sequence[Sequence[str]]) -> None:
    means = (statistics.mean(map(measure, groups)) for measure in (judge, variety, repeats))
    print_row(name, method, *(f"{mean:.3f}" for mean in means))


@contextmanager
def default_run(path: Path) -> Iterator[Path]:
    """Yield the folder of a run with no flags on this text."""
    with tempfile.TemporaryDirectory() as folder:
        save_dir = Path(folder, "save")
        run(
            *CHARRNN,
            "train",
            "--data",
            path,
            "--save_dir",
            save_dir,
            "--log_dir",
            folder,
            "--seed",
            1,
        )
        yield save_dir


def time_over_tensorflow(save_dir: Path, rounds: int = 5) -> float:
    """Return the time of the whole sample.py, divided by that of importing TensorFlow."""
    sample = sys.executable, Path(__file__).parents[1] / "sample.py", "--save_dir", save_dir
    importing = sys.executable, "-c", "import tensorflow"
    return statistics.median(run(*sample).seconds / run(*importing).seconds for _ in range(rounds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    seeds, ratios = range(args.seeds), []

    print(f"{describe_machine('numpy', 'tensorflow')}\n")
    print_header("Text", "Method", "Judge", "Variety", "Repeats")
    for path in args.texts:
        real = [passages(path.read_text("utf-8"), seed, args.seeds) for seed in seeds]
        print_scores(path.name, "The text itself", real)
        with default_run(path) as save_dir:
            model = charrnn.load(save_dir)
            for method, options in METHODS.items():
                size = {"n": SAMPLE_CHARS, "num_samples": NUM_SAMPLES}
                groups = [model.generate(seed=seed, **size, **options) for seed in seeds]
                print_scores(path.name, method, groups)
            ratios.append(f"{time_over_tensorflow(save_dir):.2f}")
    print(f"\nsample.py's time over TensorFlow's import: {', '.join(ratios)}")


if __name__ == "__main__":
    main()
