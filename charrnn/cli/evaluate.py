"""charrnn evaluate"""

import itertools
import logging
from dataclasses import dataclass
from typing import Any

from charrnn.api.model import LanguageModel, load
from charrnn.cli.flags import ModelChoice, Parser, take
from charrnn.cli.output import as_bytes_text, json_line
from charrnn.config import DataOptions
from charrnn.config.options import POSITIVE, option
from charrnn.data.reading import Reader
from charrnn.data.sources import find_files
from charrnn.data.vocabulary import END
from charrnn.errors import CharRNNError
from charrnn.inference.scoring import Score

log = logging.getLogger(__name__)

_READING = ("data", "encoding", "records", "record_separator", "field", "skip", "max_chars")


@dataclass(frozen=True)
class Flags(ModelChoice):
    context: int | None = option(None, "Reset the state every N characters.", POSITIVE)
    per_line: bool = option(False, "Score each line or record on its own, as JSON Lines.")
    next: str | None = option(None, "List the likeliest characters after this text.")
    top_k: int = option(10, "How many characters --next lists.", POSITIVE)
    json: bool = option(False, "Print JSON.")


def add_flags(parser: Parser) -> None:
    parser.add_options(Flags)
    parser.add_options(DataOptions, only=_READING)


def run(options: dict[str, Any], prog: str) -> None:
    flags: Flags = take(options, Flags)
    if ("data" in options) == (flags.next is not None):
        raise CharRNNError("Give either --data FILE to score, or --next TEXT.")
    if flags.context and flags.per_line:
        raise CharRNNError("--per_line starts afresh on every line. Leave out --context.")
    model = load(flags.save_dir)
    if flags.next is not None:
        _list_next(model, flags.next, flags)
        return

    reader = _reader(model, options, flags.per_line)
    if flags.per_line:
        for text, score in model._score_each(reader.records()):
            print(json_line({"text": text, **_figures(score), "log_prob": score.log_prob}))
    else:
        _print_total(_score_all(model, reader, flags.context), options["data"][0], flags.json)
    for note in reader.notes:
        log.warning("%s", note)


def _reader(model: LanguageModel, options: dict[str, Any], per_line: bool) -> Reader:
    """Read the files as the model's own were read, unless flags say otherwise."""
    saved = model._saved
    if not options.keys() & {"records", "record_separator"}:
        cutting = saved.cutting
        from_table = saved.has_records and not any(cutting.values())
        if from_table or (per_line and not saved.has_records):
            cutting = {"records": "line"}
        options = cutting | {"field": saved.settings.get("field")} | options
    if options.get("records") == "none" and (per_line or saved.has_records):
        raise CharRNNError("This scores lines or records, so --records can't be none.")
    data = DataOptions.of(options | saved.cleaning.as_options())
    return Reader(find_files(data.data), data, trims_records=saved.has_records)


def _score_all(model: LanguageModel, reader: Reader, context: int | None) -> Score:
    if model._saved.has_records:
        return model._score(reader.chunks(), context)
    line_break = model._saved.cleaning.apply("\n")  # to a model of text, a table's rows are lines
    return model._score((chunk.replace(END, line_break) for chunk in reader.chunks()), context)


def _print_total(score: Score, name: str, as_json: bool) -> None:
    if not score.chars:
        raise CharRNNError(f"{name} has fewer than two characters that the model knows.")
    if as_json:
        print(json_line(_figures(score)))
        return
    for figure, value in _figures(score).items():
        print(f"{figure:<14} {value:.4f}" if isinstance(value, float) else f"{figure:<14} {value}")


def _figures(score: Score) -> dict[str, Any]:
    names = "loss", "bits_per_char", "perplexity", "chars", "unknown"
    return {name: getattr(score, name) for name in names}


def _list_next(model: LanguageModel, text: str, flags: Flags) -> None:
    odds = model.next_probabilities(
        as_bytes_text(text) if model._saved.cleaning.raw_bytes else text
    )
    likeliest = dict(itertools.islice(odds.items(), flags.top_k))
    if flags.json:
        print(json_line(likeliest))
        return
    for token, probability in likeliest.items():
        print(f"{probability:.4f}  {token!r}" if len(token) == 1 else f"{probability:.4f}  {token}")
