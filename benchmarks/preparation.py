"""Measure the speed and the memory of `charrnn prepare` on a text repeated to 50 and 500 MB.

python benchmarks/preparation.py CORPUS.txt [flags of prepare]
"""

import argparse
import tempfile
from pathlib import Path

from common import CHARRNN, describe_machine, print_header, print_row, run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    args, flags = parser.parse_known_args()
    text = args.corpus.read_bytes()

    print(f"{describe_machine('numpy')}\n")
    print_header("MB", "Seconds", "MB/s", "Peak MB", "Seconds when cached")
    for megabytes in (50, 500):
        with tempfile.TemporaryDirectory() as folder:
            with Path(folder, "input.txt").open("wb") as file:
                file.writelines([text] * round(megabytes * 1e6 / len(text)))
                size = file.tell() / 1e6
            first, again = (
                run(*CHARRNN, "prepare", "--data_dir", folder, *flags) for _ in range(2)
            )
        print_row(
            f"{size:.0f}",
            f"{first.seconds:.1f}",
            f"{size / first.seconds:.0f}",
            f"{first.peak_mb:.0f}",
            f"{again.seconds:.1f}",
        )


if __name__ == "__main__":
    main()
