"""charrnn evaluate: score files, or list the most likely next characters."""

import itertools
import logging
from collections.abc import Iterator
from dataclasses import dataclass

import charrnn
from charrnn import CharRNNError, LanguageModel, Score
from charrnn.cli.flags import Flags, Parser, take
from charrnn.cli.output import is_special_token, json_line, to_byte_string
from charrnn.options import DataOptions
from charrnn.options.base import POSITIVE, option
from charrnn.options.sample import ModelAndNetwork

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvaluateOptions(ModelAndNetwork):
    context: int | None = option(
        None, "Reset the state every N characters.", POSITIVE, group="Scoring"
    )
    per_line: bool = option(
        False, "Score each line or record on its own, as JSON Lines.", group="Scoring"
    )
    next: str | None = option(
        None, "List the most likely characters after this text.", group="Scoring"
    )
    top_k: int = option(10, "How many characters --next lists.", POSITIVE, group="Scoring")
    json: bool = option(False, "Print JSON.", group="Scoring")


def add_evaluate_flags(parser: Parser) -> None:
    parser.add_options(EvaluateOptions)
    parser.add_options(DataOptions, only=DataOptions.names("scoring"))


def run_evaluate(flags: Flags, prog: str) -> None:
    own = take(flags, EvaluateOptions)
    if ("data" in flags) == (own.next is not None):
        raise CharRNNError("Give either --data FILE to score, or --next TEXT.")
    if own.context and own.per_line:
        raise CharRNNError("--per_line already resets the state on every line. Remove --context.")
    model = charrnn.load(own.save_dir, own.network)
    if own.next is not None:
        _print_next(model, own.next, own)
    elif own.per_line:
        total = Score.together(_print_lines(model, flags))
        if total.accuracy is not None:
            log.info("accuracy %.4f", total.accuracy)
    else:
        _print_total(model.score_files(context=own.context, **flags), flags["data"][0], own.json)


def _print_lines(model: LanguageModel, flags: Flags) -> Iterator[Score]:
    for record, score in model.score_lines(**flags):
        row = {"text": record.text, "line": record.line, **_metrics(score)}
        row |= {"log_prob": score.log_prob, "surprise": score.surprise}
        if score.labels:
            row |= {"label": score.label, "labels": score.labels}
        if record.label:
            row["given_label"] = record.label
        print(json_line(row))
        yield score


def _print_total(score: Score, path: str, as_json: bool) -> None:
    if score.chars == score.unknown:
        raise CharRNNError(f"{path} has fewer than two characters that the model knows.")
    metrics = _metrics(score)
    if score.accuracy is not None:
        metrics["accuracy"] = score.accuracy
    if as_json:
        print(json_line(metrics))
        return
    for name, value in metrics.items():
        print(f"{name:<14} {value:.4f}" if isinstance(value, float) else f"{name:<14} {value}")


def _metrics(score: Score) -> dict[str, object]:
    names = ["loss", "bits_per_char", "perplexity", "chars", "unknown"]
    if 0 < score.tokens < score.chars:  # The model has word tokens.
        names += ["bits_per_token", "tokens"]
    return {name: getattr(score, name) for name in names}


def _print_next(model: LanguageModel, text: str, own: EvaluateOptions) -> None:
    probs = model.next_probabilities(to_byte_string(text) if model.reads_bytes else text)
    top_probs = dict(itertools.islice(probs.items(), own.top_k))
    if own.json:
        print(json_line(top_probs))
        return
    for token, probability in top_probs.items():
        print(f"{probability:.4f}  {token if is_special_token(token) else repr(token)}")
