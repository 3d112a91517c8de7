"""sample --interactive: write turn by turn."""

import itertools
import logging
import random
import sys
from collections.abc import Callable, Iterator

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter

from charrnn import CharRNNError, LanguageModel
from charrnn.cli.flags import Flags, Parser, parse
from charrnn.cli.output import as_bytes_text, as_model_reads, is_special, printable, show
from charrnn.options import SampleOptions
from charrnn.options.declaring import declared

log = logging.getLogger(__name__)

HELP = """Type a start and press Enter. \\n is a line break, and Ctrl-C stops the writing.
  Enter        {enter}
  /again       try the last turn again        /undo      take it back
  /next        the likeliest next characters  /1 to /9   choose one
  /add TEXT    add your own words             /show      all of the text
  /temperature 0.7, /n 100, or any other flag of sample; with no value, it is reset
  /help, /quit"""

_TURN_CHARS = 200
_REMEMBERED_CHARS = 1000  # reading more would only delay the answer
_SHOWN_CHARS = 60
_CHOICES = 9
_END = "<end>"
_SETTINGS = {
    each.name: each for each in declared(SampleOptions) if each.name not in ("prime", "num_samples")
}
_COMMANDS = "again", "undo", "next", "add", "show", "help", "quit"


def converse(model: LanguageModel, flags: Flags) -> None:
    start, read_line = flags.pop("prime", ""), _line_reader()
    conversation = Conversation(model, flags)
    conversation.help()
    if start:
        conversation.write(start)
    while True:
        try:
            line = read_line()
            if line.strip() in ("/quit", "/exit"):
                return
            conversation.answer(line)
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


class Conversation:
    def __init__(self, model: LanguageModel, flags: Flags) -> None:
        self._model, self._flags = model, flags
        self._texts = [""]  # as it stood after each turn
        self._primes = [""]  # what each turn went on from
        self._seeds = random.Random(flags.pop("seed", None))
        self._encoding = "latin-1" if model.reads_bytes else "utf-8"

    def answer(self, line: str) -> None:
        name, _, rest = line[1:].partition(" ")
        if not line:  # a record is whole, so there the last start is used again
            self.write(self._primes[-1] if self._model.has_records else self._texts[-1])
        elif not line.startswith("/") or line.startswith("//"):
            self.write(self._typed(line.removeprefix("/")))
        elif name.isdecimal():
            self._choose(int(name))
        elif name == "add":
            self._keep(self._texts[-1] + self._typed(rest))
        elif name in _COMMANDS:
            getattr(self, name)()
        else:
            self._set(name.replace("-", "_").lstrip("_"), rest)

    def write(self, prime: str) -> None:
        """A pattern is for the whole text, so with one the model is given all of it."""
        flags: Flags = {"seed": self._seeds.getrandbits(32)} | self._flags
        if not (self._model.has_records or flags.keys() & {"lines", "pattern"}):
            flags.setdefault("n", _TURN_CHARS)
        read = prime if "pattern" in flags else prime[-_REMEMBERED_CHARS:]
        pieces, text = self._model.stream(read, **flags), prime.removesuffix(read)

        def kept() -> Iterator[str]:
            nonlocal text
            for count, piece in enumerate(pieces):
                text += piece
                yield piece if count or self._model.has_records else _last_line(piece)

        try:
            show(kept(), self._encoding)
        except KeyboardInterrupt:
            text = max(text, prime, key=len)
        print()
        self._texts.append(text)
        self._primes.append(prime)

    def again(self) -> None:
        prime = self._primes[-1]
        self._take_back()
        self.write(prime)

    def undo(self) -> None:
        self._take_back()
        show([_last_line(self._texts[-1]), "\n"], self._encoding)

    def next(self) -> None:
        for number, (token, chance) in enumerate(self._likeliest().items(), start=1):
            print(printable(f"/{number}  {chance:6.1%}  {token if token == _END else repr(token)}"))

    def show(self) -> None:
        show([self._texts[-1], "\n"], self._encoding)

    def help(self) -> None:
        enter = "another, from the same start" if self._model.has_records else "go on"
        print(HELP.format(enter=enter), file=sys.stderr)

    def _likeliest(self) -> dict[str, float]:
        text, label = self._texts[-1][-_REMEMBERED_CHARS:], self._flags.get("label")
        chances = self._model.next_probabilities(text, label).items()
        writable = (pair for pair in chances if not is_special(pair[0]) or pair[0] == _END)
        return dict(itertools.islice(writable, _CHOICES))

    def _choose(self, number: int) -> None:
        if not 1 <= number <= len(tokens := list(self._likeliest())):
            raise CharRNNError(f"Choose from /1 to /{len(tokens)}; /next lists them.")
        self._keep(self._texts[-1] + tokens[number - 1].replace(_END, ""))
        if tokens[number - 1] != _END:
            self.next()

    def _keep(self, text: str) -> None:
        self._model.next_probabilities(text[-_REMEMBERED_CHARS:])  # refuses unknown characters
        self._texts.append(text)
        self._primes.append(text)
        show([_last_line(text), "\n"], self._encoding)

    def _take_back(self) -> None:
        if len(self._texts) == 1:
            raise CharRNNError("Nothing has been written yet.")
        del self._texts[-1], self._primes[-1]

    def _set(self, name: str, value: str) -> None:
        if name not in _SETTINGS:
            raise CharRNNError(f"There is no /{name}. See /help; a start that has a / is typed //.")
        flags, setting = dict(self._flags), _SETTINGS[name]
        was_set = flags.pop(name, None) is not None
        if setting.kind is bool:
            flags |= {} if was_set else {name: True}
        elif value:
            parser = Parser("sample")
            parser.add_options(SampleOptions)
            value = value.replace("\\n", "\n") if name == "stop" else value
            flags |= as_model_reads(self._model, parse(parser, [f"{setting.flag}={value}"]))
        SampleOptions.of(flags)
        if name == "seed":
            self._seeds.seed(flags.pop(name, None))
        self._flags = flags
        print(printable(f"{name}: {flags.get(name, value or 'as by default')}"), file=sys.stderr)

    def _typed(self, line: str) -> str:
        text = line.replace("\\n", "\n")
        return as_bytes_text(text) if self._model.reads_bytes else text


def _last_line(text: str) -> str:
    """Enough to show where the writing goes on from."""
    return text[text.rfind("\n", 0, max(len(text) - _SHOWN_CHARS, 0)) + 1 :][-4 * _SHOWN_CHARS :]
