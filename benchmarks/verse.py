"""How good rhymed verse and filled gaps are, and how long they take.

    python benchmarks/verse.py poems.txt book.txt

Each English text gets a default run. Rhyme and metre are checked here from the dictionary's raw
entries, without the code that enforces them.
"""

import argparse
import re
import sqlite3
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache
from importlib.resources import files
from pathlib import Path

from common import describe_machine, print_header, print_row
from samples import default_run, judge, words_of
from threadpoolctl import threadpool_limits

import charrnn

STRESS_MARKS = "\u02c8\u02cc"
VOWELS = "aeiou\u00e6\u0251\u0254\u0259\u025a\u025b\u026a\u028a\u028c"
SONNET = {"rhyme": "ABAB CDCD EFEF GG", "syllables": 10, "metre": "iambic"}
FRAMES = "The ___ {} shining.", "His ___ {} cold.", "But the ___ {} not there.", "Her ___ {} gone."
IRREGULAR_PLURALS = {"men", "women", "children", "people", "feet", "teeth", "folk", "cattle"}


@cache
def phonemes_of(word: str) -> list[str]:
    query = "SELECT phonemes FROM word_phonemes WHERE word = ? ORDER BY pron_order"
    with closing(sqlite3.connect(str(files("gruut_lang_en") / "lexicon.db"))) as database:
        found = database.execute(query, [word.replace("\u2019", "'")]).fetchone()
    return found[0].split() if found else []


def vowels_of(word: str) -> list[str]:
    return [phoneme for phoneme in phonemes_of(word) if phoneme.lstrip(STRESS_MARKS)[0] in VOWELS]


def rhyme_of(word: str) -> str:
    """Return the sounds from the last stressed vowel on."""
    return re.split(f"[{STRESS_MARKS}]", " ".join(phonemes_of(word)))[-1]


def is_good_quatrain(text: str) -> bool:
    """It is ABAB, with eight syllables a line, and no longer word is stressed on a weak beat."""
    lines = [words_of(line) for line in text.splitlines()]
    for words in lines:
        vowels = [(vowel, len(vowels_of(word))) for word in words for vowel in vowels_of(word)]
        is_misplaced = any(vowel[0] == STRESS_MARKS[0] and size > 1 for vowel, size in vowels[::2])
        if len(vowels) != 8 or is_misplaced or not all(map(phonemes_of, words)):
            return False
    ends = [words[-1] for words in lines]
    pairs = zip(ends[:2], ends[2:], strict=True)
    return len(lines) == 4 and all(a != b and rhyme_of(a) == rhyme_of(b) for a, b in pairs)


def is_plural(word: str) -> bool:
    return word in IRREGULAR_PLURALS or bool(re.search(r"[^siu']s$", word))


def agreement(model: charrnn.LanguageModel, count: int, **options: int) -> float:
    """Return the fraction of fillers whose number agrees with the verb after the gap."""
    agreeing = []
    for frame in FRAMES:
        for verb in "was", "were":
            template = frame.format(verb)
            for text in model.generate(template=template, num_samples=count, seed=1, **options):
                filler = text.split()[template.split().index("___")].lower()
                agreeing.append(is_plural(filler) == (verb == "were"))
    return statistics.mean(agreeing)


def timed(generate: Callable[[int], str], count: int) -> tuple[Sequence[str], float]:
    start_time = time.perf_counter()
    return list(map(generate, range(count))), (time.perf_counter() - start_time) / count


def measure(model: charrnn.LanguageModel, count: int) -> list[str]:
    with threadpool_limits(1, "blas"):  # as in sample.py
        poems, seconds = timed(
            lambda seed: model.generate(rhyme="ABAB", metre="iambic", seed=seed), count
        )
        _, sonnet_seconds = timed(lambda seed: model.generate(**SONNET, seed=seed), 3)
    free_lines = model.generate(lines=4, particles=1, temperature=0.7, num_samples=count, seed=1)
    return [
        f"{statistics.mean(map(is_good_quatrain, poems)):.0%}",
        f"{judge(poems):.3f}",
        f"{judge(free_lines):.3f}",
        f"{seconds:.1f}",
        f"{sonnet_seconds:.1f}",
        f"{agreement(model, count // 4):.0%}",
        f"{agreement(model, count // 4, particles=1):.0%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path, nargs="+")
    parser.add_argument("--count", type=int, default=20, help="the number of quatrains")
    args = parser.parse_args()
    print(f"{describe_machine('numpy')}\n")
    print_header(
        "Text", "Rhyme and scan", "Judge", "Judge of free lines", "Seconds", "Seconds for a sonnet",
        "Fillers that agree", "With plain sampling",
    )  # fmt: skip
    for path in args.texts:
        with default_run(path) as save_dir:
            print_row(path.name, *measure(charrnn.load(save_dir), args.count))


if __name__ == "__main__":
    main()
