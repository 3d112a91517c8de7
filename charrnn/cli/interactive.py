"""sample --interactive: generate text turn by turn."""

import itertools
import logging
import os
import random
import re
import sys
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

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
from charrnn.files import replacing
from charrnn.options import SampleOptions
from charrnn.options.base import declared

log = logging.getLogger(__name__)

HELP = """Type {what} and press Enter. \\n is a line break, and Ctrl-C stops generating.
  Enter        {enter}
  /again       repeat the last turn           /undo      undo the last turn
  /new         start another text             /save FILE write the text to a file
  /next        list likely next characters    /1 to /9   choose one of them
  /add TEXT    append your own text           /show      show the whole text
  /temperature 0.7, /rhyme ABAB and the like set a flag of sample. Without a value, they reset it.
  /speaker NAME, /help, /quit"""

_MAX_CONTEXT_CHARS = 1000  # A longer context would only delay the answer.
_TAIL_CHARS = 60
_NUM_CHOICES = 9
_END = "<end>"
_SETTINGS = {
    option.name: option
    for option in declared(SampleOptions)
    if option.name not in ("prime", "num_samples")
}
_COMMANDS = "again", "undo", "new", "next", "show", "help"
_COMMANDS_WITH_TEXT = "add", "save", "speaker"
_WHOLE_TEXT_FLAGS = {"pattern", "template", "rhyme", "syllables", "metre"}
_SWITCH_VALUES = {"on": True, "true": True, "off": False, "false": False}


def run_interactive(model: LanguageModel, flags: Flags, speaker: str | None) -> None:
    prompt, read_line = flags.pop("prime", ""), _line_reader()
    shell = InteractiveShell(model, flags, speaker)
    shell.help()
    if prompt:
        shell.respond(prompt)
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
    names = *_COMMANDS, *_COMMANDS_WITH_TEXT, "quit", *_SETTINGS
    commands = WordCompleter([f"/{name}" for name in names], sentence=True)
    return PromptSession[str]("> ", completer=commands, complete_while_typing=False).prompt


class _Turn(NamedTuple):
    typed: str
    text: str  # This is the whole text after the turn.
    conversation: tuple[Any, ...] = ()  # In a chat, this is the model's `conversation` after it.


class InteractiveShell:
    def __init__(self, model: LanguageModel, flags: Flags, speaker: str | None = None) -> None:
        self._model, self._flags, self._speaker = model, flags, speaker
        self._turns = [_Turn("", "")]
        self._seeds = random.Random(flags.pop("seed", None))
        self._encoding = "latin-1" if model.reads_bytes else "utf-8"
        self._saved_files = set[Path]()

    @property
    def _text(self) -> str:
        return self._turns[-1].text

    @property
    def _is_chat(self) -> bool:
        return self._model.is_chat or bool(self._speaker)

    @property
    def _starts_afresh(self) -> bool:
        """A record can't be continued, and neither can a text with a fixed form."""
        has_form = not _WHOLE_TEXT_FLAGS.isdisjoint(self._flags)
        return (self._model.has_records or has_form) and not self._is_chat

    def handle(self, line: str) -> None:
        name, _, argument = line[1:].partition(" ")
        if not line:
            self.respond(self._turns[-1].typed if self._starts_afresh else "")
        elif not line.startswith("/") or line.startswith("//"):
            self.respond(self._unescape(line.removeprefix("/")))
        elif name.isdecimal():
            self._choose(int(name))
        elif name in _COMMANDS_WITH_TEXT:
            getattr(self, name)(argument)
        elif name in _COMMANDS:
            getattr(self, name)()
        else:
            self._set_flag(name.replace("-", "_").lstrip("_"), argument)

    def respond(self, typed: str) -> None:
        flags: Flags = {"seed": self._seeds.getrandbits(32)} | self._flags
        if self._is_chat:
            self._reply(typed, flags)
        elif self._starts_afresh:
            self._generate(typed, earlier="", prompt=typed, flags=flags)
        else:
            story = self._text + _joiner(self._text, typed) + typed
            earlier, prompt = story[:-_MAX_CONTEXT_CHARS], story[-_MAX_CONTEXT_CHARS:]
            self._generate(typed, earlier=earlier, prompt=prompt, flags=flags)

    def _reply(self, message: str, flags: Flags) -> None:
        model = self._model
        model.conversation[:] = self._turns[-1].conversation
        model.reply(message, self._speaker, **flags)
        lines = [f"{speaker}: {text}\n" for speaker, text in model.conversation]
        print_stream(lines[-1:], self._encoding)
        self._turns.append(_Turn(message, "".join(lines), tuple(model.conversation)))

    def _generate(self, typed: str, *, earlier: str, prompt: str, flags: Flags) -> None:
        pieces, text = self._model.stream(prompt, **flags), earlier

        def collect() -> Iterator[str]:
            nonlocal text
            for index, piece in enumerate(pieces):
                text += piece
                is_prompt = index == 0 and not self._starts_afresh
                yield _tail(piece) if is_prompt else piece

        try:
            print_stream(collect(), self._encoding)
        except KeyboardInterrupt:
            text = max(text, earlier + prompt, key=len)
        print()
        self._turns.append(_Turn(typed, text))

    def again(self) -> None:
        self.respond(self._pop_turn().typed)

    def new(self) -> None:
        self._turns.append(_Turn("", ""))
        print("This is a new text. /undo brings the last one back.", file=sys.stderr)

    def add(self, text: str) -> None:
        self._append(self._unescape(text))

    def speaker(self, name: str) -> None:
        self._speaker = name.strip() or None
        print(printable(f"speaker: {self._speaker or 'default'}"), file=sys.stderr)

    def save(self, name: str) -> None:
        path = Path(name.strip() or "generated.txt").expanduser()
        if os.path.lexists(path) and path not in self._saved_files:
            raise CharRNNError(f"{path} already exists. Type /save with another name.")
        with replacing(path, named=True) as file:
            file.write((self._text.removesuffix("\n") + "\n").encode(self._encoding))
        self._saved_files.add(path)
        print(printable(f"Wrote {path}."), file=sys.stderr)

    def undo(self) -> None:
        self._pop_turn()
        print_stream([_tail(self._text), "\n"], self._encoding)

    def next(self) -> None:
        for number, (token, prob) in enumerate(self._top_tokens().items(), start=1):
            print(printable(f"/{number}  {prob:6.1%}  {token if token == _END else repr(token)}"))

    def show(self) -> None:
        print_stream([self._text, "\n"], self._encoding)

    def help(self) -> None:
        what, enter = "a prompt", "continue the text"
        if self._is_chat:
            what, enter = "a message", "let the speaker go on"
        elif self._model.has_records:
            enter = "generate another record"
        print(HELP.format(what=what, enter=enter), file=sys.stderr)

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
        if self._is_chat:
            raise CharRNNError("In a chat, type a whole message.")
        text = self._text + addition
        self._turns.append(_Turn(text if self._starts_afresh else addition, text))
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
        was_on, value = flags.pop(name, None), value.strip() if setting.kind is not str else value
        if setting.kind is bool:
            if value and value.lower() not in _SWITCH_VALUES:
                raise CharRNNError(f"Type /{name} on, or /{name} off.")
            flags[name] = _SWITCH_VALUES[value.lower()] if value else not was_on
            value = "on" if flags[name] else "off"
        elif value:
            parser = Parser("sample")
            parser.add_options(SampleOptions)
            text = value.replace("\\n", "\n") if name in ("stop", "template") else value
            words = (
                [setting.flag, *_split(text)]
                if setting.kind is tuple
                else [f"{setting.flag}={text}"]
            )
            flags |= encode_text_flags(self._model, parse(parser, words))
        SampleOptions.of(flags)  # This validates the new flags before they replace the old ones.
        if name == "seed":
            self._seeds.seed(flags.pop(name, None))
        self._flags = flags
        print(printable(f"{name}: {value or 'default'}"), file=sys.stderr)

    def _unescape(self, line: str) -> str:
        text = line.replace("\\n", "\n")
        return to_byte_string(text) if self._model.reads_bytes else text


def _split(text: str) -> list[str]:
    """Split at spaces, except between double quotes."""
    return [quoted or word for quoted, word in re.findall(r'"([^"]+)"|(\S+)', text)]


def _joiner(story: str, typed: str) -> str:
    """Typed text is a new word of the story, unless the script is a wide one, without spaces."""
    if not (story and typed) or story[-1].isspace() or typed[0] in " \n.,;:!?":
        return ""
    return "" if unicodedata.east_asian_width(story[-1]) in "WF" else " "


def _tail(text: str) -> str:
    """Return the last line or lines, which are enough to show where the text continues."""
    line_start = text.rfind("\n", 0, max(len(text) - _TAIL_CHARS, 0)) + 1
    return text[line_start:][-4 * _TAIL_CHARS :]
