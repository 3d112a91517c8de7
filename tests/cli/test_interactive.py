import io
import os
import re
import select
import sys
from pathlib import Path

import pytest
from helpers import random_model, saved, write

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


def test_a_second_sentence_continues_the_story_and_new_starts_another(talk):
    first, both = talk("ab")[0], talk("ab", "Qc")[0]
    assert re.fullmatch(f"{first} ?Qc.{{10}}", both)
    assert re.fullmatch("cc.{10}", talk("ab", "/new", "cc")[0])
    assert talk("ab", "/new", "/undo")[0] == first


def test_save_writes_the_story_but_replaces_no_other_file(talk):
    write("notes.txt", "mine")
    text, result = talk("ab", "/save story.txt", "", "/save story.txt", "/save notes.txt")
    assert Path("story.txt").read_text() == text + "\n"
    assert (Path("notes.txt").read_text(), "already exists" in result.err) == ("mine", True)


@pytest.mark.parametrize(
    ("lines", "is_on"),
    [
        ([""], True),
        (["", " on"], True),
        (["", ""], False),
        ([" off"], False),
        (["", " off"], False),
    ],
)
def test_a_switch_does_what_was_typed(talk, lines, is_on):
    data = "--data", write("t.txt", "cab ab"), "-n", 60
    text, result = talk(*(f"/real_words{value}" for value in lines), "ab ", flags=data)
    assert result.err.splitlines()[-1] == f"real_words: {'on' if is_on else 'off'}"
    assert (set(text.split()) <= {"cab", "ab"}) == is_on


def test_mistakes_are_reported_and_the_text_is_kept(talk):
    text, result = talk("/undo", "ab", "/temperature -1", "/n x", "/nope", "/77", "/novel maybe")
    assert text == talk("ab")[0]
    for message in ("yet", "--temperature", "-n", "/nope", "/1 to /4", "/novel on"):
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


def test_a_typed_line_break_gets_a_hint(cli):
    saved(random_model(chars="abn"))
    assert "$'\\n'" in cli("sample", "--prime", "a\\n").err
