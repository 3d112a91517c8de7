"""charrnn evaluate"""

import itertools
import logging
from collections.abc import Iterator
from dataclasses import dataclass

import charrnn
from charrnn import CharRNNError, LanguageModel, Score
from charrnn.cli.flags import Flags, Parser, take
from charrnn.cli.output import as_bytes_text, is_special, json_line
from charrnn.options import DataOptions
from charrnn.options.commands import READING, ModelAndNetwork
from charrnn.options.declaring import POSITIVE, option

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OwnOptions(ModelAndNetwork):
    context: int | None = option(None, "Reset the state every N characters.", POSITIVE)
    per_line: bool = option(False, "Score each line or record on its own, as JSON Lines.")
    next: str | None = option(None, "List the likeliest characters after this text.")
    top_k: int = option(10, "How many characters --next lists.", POSITIVE)
    json: bool = option(False, "Print JSON.")


def add_flags(parser: Parser) -> None:
    parser.add_options(OwnOptions)
    parser.add_options(DataOptions, only=READING)


def run(flags: Flags, prog: str) -> None:
    own = take(flags, OwnOptions)
    if ("data" in flags) == (own.next is not None):
        raise CharRNNError("Give either --data FILE to score, or --next TEXT.")
    if own.context and own.per_line:
        raise CharRNNError("--per_line starts afresh on every line. Leave out --context.")
    model = charrnn.load(own.save_dir, own.network)
    if own.next is not None:
        _list_next(model, own.next, own)
    elif own.per_line:
        total = Score.together(_print_lines(model, flags))
        if total.accuracy is not None:
            log.info("accuracy %.4f", total.accuracy)
    else:
        _print_total(model.score_files(context=own.context, **flags), flags["data"][0], own.json)


def _print_lines(model: LanguageModel, flags: Flags) -> Iterator[Score]:
    for record, score in model.score_lines(**flags):
        row = {"text": record.text, "line": record.line, **_figures(score)}
        row |= {"log_prob": score.log_prob, "surprise": score.surprise}
        row |= {"label": score.label, "labels": score.labels} if score.labels else {}
        print(json_line(row | ({"given_label": record.label} if record.label else {})))
        yield score


def _print_total(score: Score, name: str, as_json: bool) -> None:
    if score.chars == score.unknown:
        raise CharRNNError(f"{name} has fewer than two characters that the model knows.")
    figures = _figures(score) | ({} if score.accuracy is None else {"accuracy": score.accuracy})
    if as_json:
        print(json_line(figures))
        return
    for figure, value in figures.items():
        print(f"{figure:<14} {value:.4f}" if isinstance(value, float) else f"{figure:<14} {value}")


def _figures(score: Score) -> dict[str, object]:
    names: tuple[str, ...] = "loss", "bits_per_char", "perplexity", "chars", "unknown"
    names += ("bits_per_token", "tokens") * (0 < score.tokens < score.chars)
    return {name: getattr(score, name) for name in names}


def _list_next(model: LanguageModel, text: str, own: OwnOptions) -> None:
    chances = model.next_probabilities(as_bytes_text(text) if model.reads_bytes else text)
    likeliest = dict(itertools.islice(chances.items(), own.top_k))
    if own.json:
        print(json_line(likeliest))
        return
    for token, probability in likeliest.items():
        print(f"{probability:.4f}  {token if is_special(token) else repr(token)}")
