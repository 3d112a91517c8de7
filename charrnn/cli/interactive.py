"""sample --interactive: generate text turn by turn."""

import itertools
import logging
import random
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter

from charrnn import CharRNNError, LanguageModel
from charrnn.cli.flags import Flags, Parser, parse
from charrnn.cli.output import (
    encode_text_flags,
    is_special_token,
    print_stream,
    printable,
    to_byte_string,
)
from charrnn.options import SampleOptions
from charrnn.options.base import declared

log = logging.getLogger(__name__)

HELP = """Type a prompt and press Enter. \\n is a line break, and Ctrl-C stops generating.
  Enter        {enter}
  /again       repeat the last turn           /undo      undo the last turn
  /next        list likely next characters    /1 to /9   choose one of them
  /add TEXT    append your own text           /show      show the whole text
  /temperature 0.7, /n 100 and the like set a flag of sample. Without a value, they reset it.
  /help, /quit"""

_CHARS_PER_TURN = 200
_MAX_CONTEXT_CHARS = 1000  # A longer context would only delay the answer.
_TAIL_CHARS = 60
_NUM_CHOICES = 9
_END = "<end>"
_SETTINGS = {
    option.name: option
    for option in declared(SampleOptions)
    if option.name not in ("prime", "num_samples")
}
_COMMANDS = "again", "undo", "next", "add", "show", "help", "quit"


def run_interactive(model: LanguageModel, flags: Flags) -> None:
    prompt, read_line = flags.pop("prime", ""), _line_reader()
    shell = InteractiveShell(model, flags)
    shell.help()
    if prompt:
        shell.generate(prompt)
    while True:
        try:
            line = read_line()
            if line.strip() in ("/quit", "/exit"):
                return
            shell.handle(line)
        except EOFError:
            return
        except KeyboardInterrupt:
            continue
        except CharRNNError as error:
            log.error("%s", error)


def _line_reader() -> Callable[[], str]:
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        return input
    commands = WordCompleter([f"/{name}" for name in (*_COMMANDS, *_SETTINGS)], sentence=True)
    return PromptSession[str]("> ", completer=commands, complete_while_typing=False).prompt


class _Turn(NamedTuple):
    prompt: str
    text: str  # This is the whole text after the turn.


class InteractiveShell:
    def __init__(self, model: LanguageModel, flags: Flags) -> None:
        self._model, self._flags = model, flags
        self._turns = [_Turn("", "")]
        self._seeds = random.Random(flags.pop("seed", None))
        self._encoding = "latin-1" if model.reads_bytes else "utf-8"

    @property
    def _text(self) -> str:
        return self._turns[-1].text

    def handle(self, line: str) -> None:
        name, _, argument = line[1:].partition(" ")
        if not line:  # A record cannot be continued, so its prompt is used again.
            self.generate(self._turns[-1].prompt if self._model.has_records else self._text)
        elif not line.startswith("/") or line.startswith("//"):
            self.generate(self._unescape(line.removeprefix("/")))
        elif name.isdecimal():
            self._choose(int(name))
        elif name == "add":
            self._append(self._unescape(argument))
        elif name in _COMMANDS:
            getattr(self, name)()
        else:
            self._set_flag(name.replace("-", "_").lstrip("_"), argument)

    def generate(self, prompt: str) -> None:
        flags: Flags = {"seed": self._seeds.getrandbits(32)} | self._flags
        if not (self._model.has_records or flags.keys() & {"lines", "pattern"}):
            flags.setdefault("n", _CHARS_PER_TURN)
        # A pattern applies to the whole text, so in that case the model reads all of it.
        context = prompt if "pattern" in flags else prompt[-_MAX_CONTEXT_CHARS:]
        pieces, text = self._model.stream(context, **flags), prompt.removesuffix(context)

        def collect() -> Iterator[str]:
            nonlocal text
            for index, piece in enumerate(pieces):
                text += piece
                is_prompt = index == 0 and not self._model.has_records
                yield _tail(piece) if is_prompt else piece

        try:
            print_stream(collect(), self._encoding)
        except KeyboardInterrupt:
            text = max(text, prompt, key=len)
        print()
        self._turns.append(_Turn(prompt, text))

    def again(self) -> None:
        self.generate(self._pop_turn().prompt)

    def undo(self) -> None:
        self._pop_turn()
        print_stream([_tail(self._text), "\n"], self._encoding)

    def next(self) -> None:
        for number, (token, prob) in enumerate(self._top_tokens().items(), start=1):
            print(printable(f"/{number}  {prob:6.1%}  {token if token == _END else repr(token)}"))

    def show(self) -> None:
        print_stream([self._text, "\n"], self._encoding)

    def help(self) -> None:
        enter = "generate another record" if self._model.has_records else "continue the text"
        print(HELP.format(enter=enter), file=sys.stderr)

    def _top_tokens(self) -> dict[str, float]:
        context = self._text[-_MAX_CONTEXT_CHARS:]
        probs = self._model.next_probabilities(context, self._flags.get("label"))
        tokens = (token for token in probs if token == _END or not is_special_token(token))
        return {token: probs[token] for token in itertools.islice(tokens, _NUM_CHOICES)}

    def _choose(self, number: int) -> None:
        tokens = list(self._top_tokens())
        if not 1 <= number <= len(tokens):
            raise CharRNNError(f"Choose from /1 to /{len(tokens)}. Type /next to list them.")
        token = tokens[number - 1]
        self._append("" if token == _END else token)
        if token != _END:
            self.next()

    def _append(self, addition: str) -> None:
        text = self._text + addition
        self._model.next_probabilities(text[-_MAX_CONTEXT_CHARS:])  # It refuses unknown characters.
        self._turns.append(_Turn(text, text))
        print_stream([_tail(text), "\n"], self._encoding)

    def _pop_turn(self) -> _Turn:
        if len(self._turns) == 1:
            raise CharRNNError("Nothing has been generated yet. Type a prompt first.")
        return self._turns.pop()

    def _set_flag(self, name: str, value: str) -> None:
        if name not in _SETTINGS:
            raise CharRNNError(
                f"There is no command /{name}. See /help. To start a prompt with /, type //."
            )
        flags, setting = dict(self._flags), _SETTINGS[name]
        was_set = flags.pop(name, None) is not None
        if setting.kind is bool:
            if not was_set:
                flags[name] = True
        elif value:
            parser = Parser("sample")
            parser.add_options(SampleOptions)
            value = value.replace("\\n", "\n") if name == "stop" else value
            flags |= encode_text_flags(self._model, parse(parser, [f"{setting.flag}={value}"]))
        SampleOptions.of(flags)  # This validates the new flags before they replace the old ones.
        if name == "seed":
            self._seeds.seed(flags.pop(name, None))
        self._flags = flags
        print(printable(f"{name}: {flags.get(name, value or 'default')}"), file=sys.stderr)

    def _unescape(self, line: str) -> str:
        text = line.replace("\\n", "\n")
        return to_byte_string(text) if self._model.reads_bytes else text


def _tail(text: str) -> str:
    """Return the last line or lines, which are enough to show where the text continues."""
    line_start = text.rfind("\n", 0, max(len(text) - _TAIL_CHARS, 0)) + 1
    return text[line_start:][-4 * _TAIL_CHARS :]
