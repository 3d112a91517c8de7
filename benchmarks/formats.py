"""Measure the time and memory of `charrnn prepare` for each streaming format. The lines of a text
are used as the messages of a chat. Each file is about ten times as large as a typical one.

python benchmarks/formats.py CORPUS.txt
"""

import argparse
import csv
import html
import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from common import CHARRNN, describe_machine, print_header, print_row, run

from charrnn.readers.archives import zstd

Row = dict[str, object]


def messages(lines: list[str], count: int) -> Iterator[Row]:
    for number, line in zip(range(count), itertools.cycle(lines)):
        author = {"id": str(number % 7), "name": f"user {number % 7}", "isBot": False, "roles": []}
        when = "2024-03-01T12:00:00.000+00:00"
        yield {"id": number, "timestamp": when, "text": line, "author": author, "reactions": []}


def write_json(path: Path, rows: Iterator[Row]) -> None:
    is_wrapped = path.stem.startswith("wrapped")
    with path.open("w", encoding="utf-8") as file:
        file.write('{"channel": {"name": "all"}, "messages": [' if is_wrapped else "[")
        for index, row in enumerate(rows):
            file.write(("," if index else "") + json.dumps(row, indent=8))
        file.write("]}" if is_wrapped else "]")


def write_lines(path: Path, rows: Iterator[Row]) -> None:
    with (zstd.open if path.suffix == ".zst" else open)(path, "wt", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def write_csv(path: Path, rows: Iterator[Row]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.DictWriter(file, ["id", "timestamp", "text"], extrasaction="ignore")
        table.writeheader()
        table.writerows(rows)


def write_parquet(path: Path, rows: Iterator[Row]) -> None:
    write_lines(lines := path.with_suffix(".jsonl"), rows)
    # The conversion has its own process, because a later child would inherit our peak memory.
    code = "import sys, pyarrow.json as j, pyarrow.parquet as p; "
    run(
        CHARRNN[0], "-c", code + "p.write_table(j.read_json(sys.argv[1]), sys.argv[2])", lines, path
    )


def write_chat(path: Path, rows: Iterator[Row]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"3/1/24, 9:01 AM - Ann: {row['text']}\n" for row in rows)


def write_mails(path: Path, rows: Iterator[Row]) -> None:
    start = "From a@example.com Fri Mar  1 12:00:00 2024\nSubject: Hello\n\n"
    with path.open("w", encoding="utf-8") as file:
        file.writelines(start + f"{row['text']}\n\n" * 50 for row in rows)


def write_xml(path: Path, rows: Iterator[Row]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write("<mediawiki>")
        for row in rows:
            file.write(
                f"<page><title>{row['id']}</title><ns>0</ns><revision><id>1</id><timestamp>"
                f"{row['timestamp']}</timestamp><contributor><username>Ann</username></contributor>"
                f"<text>{html.escape(str(row['text'])) * 50}</text></revision></page>\n"
            )
        file.write("</mediawiki>")


def write_page(path: Path, rows: Iterator[Row]) -> None:
    with path.open("w", encoding="utf-8") as file:
        for row in rows:
            file.write(
                '<div class="message"><div class="date">9:01</div><div class="from_name">Ann</div>'
                f'<div class="text">{html.escape(str(row["text"]))}</div></div>\n'
            )


def write_tar(path: Path, rows: Iterator[Row]) -> None:
    (folder := path.with_name("letters")).mkdir()
    for row in rows:
        (folder / f"{row['id']}.txt").write_text(f"{row['text']}\n" * 100, "utf-8")
    shutil.make_archive(str(path).removesuffix(".tar.gz"), "gztar", folder)


FILES = {
    "array.json": (write_json, 200_000),
    "wrapped.json": (write_json, 200_000),
    "wrapped-large.json": (write_json, 1_450_000),
    "rows.jsonl": (write_lines, 500_000),
    "rows.jsonl.zst": (write_lines, 500_000),
    "rows.csv": (write_csv, 500_000),
    "rows.parquet": (write_parquet, 500_000),
    "chat.txt": (write_chat, 400_000),
    "mails.mbox": (write_mails, 20_000),
    "letters.tar.gz": (write_tar, 10_000),
    "wiki.xml": (write_xml, 270_000),
    "messages.html": (write_page, 100_000),
    "pieces.txt": (write_chat, 400_000),
}
FLAGS = {
    "wiki.xml": ["--field", "text", "--where", "ns=0"],
    "messages.html": ["--field", "text", "--where", "from_name=Ann"],
    "pieces.txt": ["--record_start", r"^\d"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--only", nargs="+", choices=FILES, default=FILES)
    args = parser.parse_args()
    lines = list(filter(None, args.corpus.read_text("utf-8").splitlines()))

    print(f"{describe_machine('ijson', 'pyarrow')}\n")
    print_header("File", "Rows", "MB", "Seconds", "Peak MB")
    for name in args.only:
        write, count = FILES[name]
        with tempfile.TemporaryDirectory() as folder:
            os.environ["CHARRNN_CACHE_DIR"] = folder
            write(path := Path(folder, name), messages(lines, count))
            took = run(*CHARRNN, "prepare", "--data", path, *FLAGS.get(name, []))
            size = path.stat().st_size / 1e6
        print_row(name, f"{count:,}", f"{size:.0f}", f"{took.seconds:.1f}", f"{took.peak_mb:.0f}")


if __name__ == "__main__":
    main()
