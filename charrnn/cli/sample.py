"""The flags, the input and the output of sample.py."""

import itertools
import logging
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from threadpoolctl import threadpool_limits

from charrnn import CharRNNError, LanguageModel, Sample
from charrnn.cli.flags import Flags, Parser, take
from charrnn.cli.output import encode_text_flags, json_line, print_stream
from charrnn.files import replacing
from charrnn.options import SampleOptions
from charrnn.options.base import NOT_EMPTY, option
from charrnn.options.sample import ModelAndNetwork
from charrnn.project import find_file

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SampleCommand(ModelAndNetwork):
    prime_file: str | None = option(
        None,
        "Read the prompt from this UTF-8 file, or with `-` from stdin.",
        group="Files",
        tags=["path"],
    )
    per_line: bool = option(False, "Each line of the prompt is a prompt of its own.", group="Files")
    output: str | None = option(
        None, "Write to this file, in UTF-8.", group="Files", tags=["common", "path"]
    )
    json: bool = option(
        False,
        "Print each sample as a line of JSON, with its `log_prob` and `quoted` fraction.",
        group="Files",
    )
    interactive: bool = option(
        False, "Load the model once, and take turns with it.", group="Text", tags=["common"]
    )
    speaker: str | None = option(
        None, "Reply to the prompt as this speaker of a chat or a play.", NOT_EMPTY, group="Text"
    )
    flags: Flags = field(default_factory=dict)  # These are the flags of SampleOptions.

    def read_prompt(self, model: LanguageModel) -> str:
        if not self.prime_file:
            prompt = encode_text_flags(model, self.flags).get("prime", "")
            if "\\n" in prompt:
                log.warning(
                    "The prompt's \\n is a backslash and an n. In bash, a line break is $'\\n'."
                )
            return prompt
        name = self.prime_file
        if name == "-" and sys.stdin is None:
            raise CharRNNError("--prime_file - reads standard input, which is closed.")
        try:
            content = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
            return content.decode("latin-1" if model.reads_bytes else "utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise CharRNNError(f"Can't read the prompt from {name}: {error}.") from error

    def sampling_options(self, model: LanguageModel) -> Flags:
        flags = encode_text_flags(model, self.flags)
        return {name: value for name, value in flags.items() if name != "prime"}

    def interact(self, model: LanguageModel, prompt: str, options: Flags) -> None:
        from charrnn.cli.interactive import run_interactive

        run_interactive(model, options | {"prime": prompt}, self.speaker)

    def write_stream(self, model: LanguageModel, pieces: Iterable[str]) -> None:
        def with_line_end() -> Iterator[str]:
            piece = ""
            for piece in pieces:
                yield piece
            yield self._line_end(piece)

        self._write(model, with_line_end())

    def write_samples(self, model: LanguageModel, samples: Iterable[Sample]) -> None:
        if self.json:
            self._write(model, self._json_lines(model, samples))
            return
        self._write(model, self._separated(model, samples))

    def samples_by_line(
        self, model: LanguageModel, prompt: str, options: Flags
    ) -> Iterator[Sample]:
        if not (lines := list(filter(str.strip, re.split("\r\n?|\n", prompt)))):
            raise CharRNNError("--per_line needs prompts. Give a file of them as --prime_file.")
        for line in lines:
            if self.speaker:
                model.conversation.clear()
                yield model.reply(line, self.speaker, **options)
            else:
                yield from model.samples(line, **options)

    def _separated(self, model: LanguageModel, samples: Iterable[Sample]) -> Iterator[str]:
        """Samples of one line each need no separator."""
        previous = None
        for sample in samples:
            text = sample + self._line_end(sample)
            if previous is not None and model.has_records:
                yield "\n" if "\n" in model.vocabulary else ""
            elif previous is not None and (previous + text).count("\n") > 2:
                yield "-" * 40 + "\n"
            yield text
            previous = text

    def _line_end(self, text: str) -> str:
        return "" if "lines" in self.flags and text.endswith("\n") else "\n"

    def _json_lines(self, model: LanguageModel, samples: Iterable[Sample]) -> Iterator[str]:
        has_text = True
        for sample in samples:
            try:
                quoted = model.quoted(sample, self.flags.get("data")) if has_text else None
            except CharRNNError as error:
                log.warning("`quoted` is null. %s", error)
                quoted, has_text = None, False
            row = {"text": sample, "log_prob": sample.log_prob, "quoted": quoted}
            yield json_line(row | ({"label": sample.label} if sample.label else {})) + "\n"

    def _write(self, model: LanguageModel, pieces: Iterable[str]) -> None:
        encoding = "latin-1" if model.reads_bytes and not self.json else "utf-8"
        if not self.output and sys.stdout.isatty():
            print_stream(pieces, encoding)
            return
        own_inputs = map(Path, filter(None, [self.prime_file, self.flags.get("word_list")]))
        inputs = itertools.chain(own_inputs, model.input_files(self.flags.get("data")))
        output = replacing(Path(self.output), named=True, inputs=inputs) if self.output else None
        with output or nullcontext(sys.stdout.buffer) as file:
            for piece in pieces:
                file.write(piece.encode(encoding))
                file.flush()


def add_sample_flags(parser: Parser) -> None:
    parser.add_options(SampleOptions)
    parser.add_options(SampleCommand)


def run_sample(flags: Flags, prog: str) -> None:
    command = take(flags, SampleCommand).replace(flags=flags)
    SampleOptions.of(flags)  # This validates them before the model is loaded.
    if command.prime_file and "prime" in flags:
        raise CharRNNError("Give --prime or --prime_file, not both.")
    if command.interactive and (
        command.json or command.output or command.per_line or "num_samples" in flags
    ):
        raise CharRNNError(
            "--interactive can't be combined with --json, --output, --per_line or --num_samples."
        )
    # For such small matrices, a second BLAS thread gains little, and stalls if its core is busy.
    with threadpool_limits(1, "blas"):
        find_file("sample.py").get("sample")(command)
