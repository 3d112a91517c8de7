import io
import os
import re
import select
import sys

import pytest
from helpers import random_model, saved

import charrnn
from charrnn.cli.interactive import InteractiveShell


@pytest.fixture
def talk(cli, monkeypatch):
    """Return a function that types some lines, and returns the final text and all output."""

    def run(*lines, flags=()):
        monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join([*lines, "/show", ""])))
        result = cli("sample", "--interactive", "--seed", 1, "-n", 10, *flags)
        return result.out.splitlines()[-1], result

    saved(random_model(chars="abc "))
    return run


def test_a_prompt_is_continued_and_a_turn_can_be_repeated_or_undone(talk):
    first, longer = talk("ab")[0], talk("ab", "")[0]
    assert (first[:2], len(first), longer[:12], len(longer)) == ("ab", 12, first, 22)
    other = talk("ab", "", "/again")[0]
    assert (other[:12], len(other)) == (first, 22) and other != longer
    assert talk("ab", "", "/again", "/undo")[0] == talk("ab", "cc", "/undo")[0] == first
    assert talk("ab", "/add cab")[0] == first + "cab"
    assert talk(flags=["--prime", "ab"])[0] == first


def test_flags_change_and_characters_are_chosen(talk):
    model = charrnn.load()
    assert talk("/temperature 0", "/n 7", "ab")[0] == model.generate("ab", 7, sample=0)
    assert talk("/pattern c+", "")[0].strip("c") == ""
    text, result = talk("/add ab", "/next", "/2")
    token, prob = list(model.next_probabilities("ab").items())[1]
    assert text == "ab" + token and f"/2  {prob:6.1%}  {token!r}" in result.out


def test_mistakes_are_reported_and_the_text_is_kept(talk):
    text, result = talk("/undo", "ab", "AB", "/add X", "/temperature -1", "/n x", "/nope", "/77")
    assert text == talk("ab")[0]
    for message in ("yet", "(try 'a')", "'X'", "--temperature", "-n", "/nope", "/1 to /4"):
        assert message in result.err


def test_ctrl_c_stops_generation_and_keeps_the_text(monkeypatch, capsys):
    model = charrnn.load(saved(random_model()))

    def interrupted(*_, **__):
        yield from ("a", "b")
        raise KeyboardInterrupt

    monkeypatch.setattr(model, "stream", interrupted)
    shell = InteractiveShell(model, {})
    shell.handle("a")
    shell.handle("/show")
    assert capsys.readouterr().out == "ab\nab\n"


@pytest.mark.skipif(os.name == "nt", reason="it needs a pseudo-terminal")
def test_a_terminal_has_history_and_editing(spawn):
    saved(random_model(chars="abc"))
    ours, theirs = os.openpty()
    terminal = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    environment = {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    process = spawn("sample", "--interactive", env=environment, **terminal)

    def wait_for(pattern):
        seen = b""
        while not re.search(pattern, seen, re.DOTALL):
            assert select.select([ours], [], [], 60)[0], seen
            seen += os.read(ours, 4096)

    wait_for(rb"2004h.*>")
    os.write(ours, b"/n 73\r")
    wait_for(rb"n: 73.*2004h.*>")
    os.write(ours, b"\x1b[A")  # This is the up arrow.
    wait_for(rb"/n 73")
    os.write(ours, b"\x1b[D5\r")  # This starts with the left arrow.
    wait_for(rb"n: 753.*2004h.*>")
    os.write(ours, b"\x04")
    assert process.wait(60) == 0
    os.close(ours), os.close(theirs)


def test_a_typed_line_break_or_a_capital_gets_a_hint(cli, refused):
    saved(random_model(chars="abn"))
    assert "$'\\n'" in refused("sample", "--prime", "a\\n")
    assert "'B' (try 'b'); it has no capitals" in refused("sample", "--prime", "Ba")
    saved(random_model(chars="abn\\"))
    assert "$'\\n'" in cli("sample", "--prime", "a\\n").err
