"""How like the author's own unseen pages the samples are.

    python benchmarks/samples.py book.txt poems.txt

Each text's first 50,000 characters get a default run, and up to 50,000 more are the unseen pages.
Every method generates ten samples of 600 characters for each seed. docs/performance.md defines the
measures. The author's value is the target, so a sample can miss it on either side.
"""

import argparse
import re
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from common import CHARRNN, describe_machine, print_header, print_row, run

import charrnn

JUDGE = "HuggingFaceTB/SmolLM2-135M"
NUM_SAMPLES, SAMPLE_CHARS, VARIETY_WORDS, TRAINED_CHARS = 10, 600, 600, 50_000
COMMON_SHARE, RUN_WORDS = 0.003, 5
SIZE = {"n": SAMPLE_CHARS, "num_samples": NUM_SAMPLES}
METHODS = {
    "The default": lambda model, seed: model.generate(seed=seed, **SIZE),
    "The default, one sample at a time": lambda model, seed: [
        model.generate(n=SAMPLE_CHARS, seed=NUM_SAMPLES * seed + i) for i in range(NUM_SAMPLES)
    ],
    "Plain sampling at 0.8": lambda model, seed: model.generate(
        seed=seed, particles=1, temperature=0.8, **SIZE
    ),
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
    return re.findall(r"[^\W\d_]+", text.lower())


def habits(samples: Sequence[str], text: str) -> float:
    """Sum the differences in frequency of the words, marks and line ends that are common."""
    shares = []
    for one in " ".join(samples), text:
        counts = Counter(re.findall(r"[^\W\d_]+|\d+|\n+|\S", one.lower()))
        shares.append(Counter({key: count / counts.total() for key, count in counts.items()}))
    common = {key for share in shares for key in share if share[key] > COMMON_SHARE}
    return sum(abs(shares[0][key] - shares[1][key]) for key in common)


def runs_of(text: str) -> list[str]:
    words = words_of(text)
    return [" ".join(words[i : i + RUN_WORDS]) for i in range(len(words) - RUN_WORDS + 1)]


def measure(samples: Sequence[str], text: str) -> list[float]:
    first, known = words_of(" ".join(samples))[:VARIETY_WORDS], set(runs_of(text))
    lines = [line for sample in samples for line in sample.splitlines() if line.strip()]
    return [
        judge(samples),
        habits(samples, text),
        len(set(first)) / len(first),
        statistics.mean(run in known for sample in samples for run in runs_of(sample)),
        statistics.mean(map(len, lines)),
    ]


def passages(text: str) -> list[str]:
    """Return evenly spaced passages, each from the start of a line."""
    stride = (len(text) - SAMPLE_CHARS) / NUM_SAMPLES
    starts = (text.rfind("\n", 0, int(index * stride)) + 1 for index in range(NUM_SAMPLES))
    return [text[start : start + SAMPLE_CHARS] for start in starts]


def print_scores(name: str, method: str, groups: Sequence[Sequence[str]], text: str) -> None:
    columns = zip(*(measure(group, text) for group in groups), strict=True)
    print_row(name, method, *(f"{statistics.mean(column):.3f}" for column in columns))


@contextmanager
def default_run(path: Path, *flags: object) -> Iterator[Path]:
    """Yield the folder of a default run on this text."""
    with tempfile.TemporaryDirectory() as folder:
        save_dir = Path(folder, "save")
        files = "--data", path, "--save_dir", save_dir, "--log_dir", folder
        run(*CHARRNN, "train", *files, "--seed", 1, *flags)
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
    seeds, ratios = range(1, args.seeds + 1), []

    print(f"{describe_machine('numpy', 'tensorflow')}\n")
    print_header("Text", "Method", "Judge", "Habits", "Variety", "Borrowed", "Line length")
    for path in args.texts:
        whole = path.read_text("utf-8")
        text, unseen = whole[:TRAINED_CHARS], whole[TRAINED_CHARS : 2 * TRAINED_CHARS]
        print_scores(path.name, "The author", [passages(unseen)], text)
        with default_run(path, "--max_chars", TRAINED_CHARS) as save_dir:
            model = charrnn.load(save_dir)
            for method, generate in METHODS.items():
                print_scores(path.name, method, [generate(model, seed) for seed in seeds], text)
            ratios.append(f"{time_over_tensorflow(save_dir):.2f}")
    print(f"\nsample.py's time over TensorFlow's import: {', '.join(ratios)}")


if __name__ == "__main__":
    main()
