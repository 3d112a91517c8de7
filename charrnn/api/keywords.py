"""The flags as keyword arguments, for an editor or a notebook to complete and check."""

import inspect
import os
from collections.abc import Callable, Sequence
from typing import TypedDict, TypeVar

from charrnn.cells import Cell
from charrnn.options.base import Options, declared

PathName = str | os.PathLike[str]
Function = TypeVar("Function", bound=Callable[..., object])


def takes_flags(options: type[Options]) -> Callable[[Function], Function]:
    """Add the flags to a function's signature, which `help` and notebooks read at run time."""

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        parameters = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
        for option in declared(options):
            if option.name not in signature.parameters:
                default = None if "auto" in option.tags else option.default
                parameters.append(
                    inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=default)
                )
        vars(function)["__signature__"] = signature.replace(parameters=parameters)
        return function

    return decorate


# scripts/generate.py writes the rest of this file. Change the option classes.
class ReadingFlags(TypedDict, total=False):
    data: PathName | Sequence[PathName] | None
    members: str | Sequence[str] | None
    format: str | None
    encoding: str | None
    records: str | None
    record_separator: str | None
    record_start: str | None
    chat: bool | None
    field: str | Sequence[str] | None
    where: str | Sequence[str] | None
    strip_html: bool | None
    label_field: str | None
    label_by: str | None
    skip: int | None
    max_chars: int | None


class DataFlags(ReadingFlags, total=False):
    data_dir: PathName | None
    min_length: int | None
    max_length: int | None
    dedupe: bool | None
    lowercase: bool | None
    newlines_to_spaces: bool | None
    remove: str | Sequence[str] | None
    unescape_html: bool | None
    verbatim: bool | None
    tokens: str | None
    max_vocab: int | None
    val_data: PathName | Sequence[PathName] | None
    test_data: PathName | Sequence[PathName] | None
    val_frac: float | None
    test_frac: float | None
    val_spread: bool | None


class TrainFlags(DataFlags, total=False):
    save_dir: PathName | None
    log_dir: PathName | None
    resume: bool | None
    init_from: PathName | None
    from_scratch: bool | None
    preset: str | None
    public: bool | None
    seed: int | None
    save_every: int | None
    save_minutes: float | None
    minutes: float | None
    num_epochs: int | None
    max_steps: int | None
    patience: int | None
    val_every: int | None
    model: str | Cell | None
    network: PathName | None
    rnn_size: int | None
    num_layers: int | None
    skip_connections: bool | None
    batch_size: int | None
    seq_length: int | None
    sampling: str | None
    shuffle_buffer: int | None
    jitter: bool | None
    state_reset: float | None
    optimizer: str | None
    learning_rate: float | None
    schedule: str | None
    decay_rate: float | None
    weight_decay: float | None
    grad_clip: float | None
    muon_interval: int | None
    dropout: float | None
    weight_dropout: float | None
    output_keep_prob: float | None
    input_keep_prob: float | None
    backend: str | None
    device: str | None
    kernel: str | None
    threads: int | None
    precision: str | None


class SampleFlags(TypedDict, total=False):
    label: str | None
    cast: str | Sequence[str] | None
    temperature: float | None
    particles: int | None
    seed: int | None
    sample: int | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    beam_width: int | None
    template: str | None
    include: str | Sequence[str] | None
    exclude: str | Sequence[str] | None
    pattern: str | None
    real_words: bool | None
    word_list: PathName | None
    stop: str | None
    lines: int | None
    min_length: int | None
    max_length: int | None
    rhyme: str | Sequence[str] | None
    syllables: int | Sequence[int] | None
    metre: str | None
    allow_copies: bool | None
    max_quote: int | None
    data: PathName | Sequence[PathName] | None
    novel: bool | None
