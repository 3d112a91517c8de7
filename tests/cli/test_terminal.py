"""What training draws on a real terminal."""

import os
import re
from contextlib import suppress

import pytest
from helpers import TINY, flags, write

pty = pytest.importorskip("pty")


def test_a_terminal_shows_a_progress_bar_and_escapes_control_characters(spawn):
    data = write("[red]t.txt", "[bold]\x1b]0;x\x07\n" * 600)
    options = flags(**TINY, max_steps=200, val_every=100)
    screen, terminal = pty.openpty()
    env = {"TERM": "xterm", "COLUMNS": "70"}
    process = spawn("train", "--data", data, *options, stdout=terminal, stderr=terminal, env=env)
    os.close(terminal)
    drawn = b""
    with suppress(OSError):  # On Linux, this means that the other end is closed.
        while block := os.read(screen, 4096):
            drawn += block
    os.close(screen)
    assert process.wait() == 0

    text = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", drawn.decode())
    assert re.search(r"\d+/200 .*━.* loss \d\.\d{3}  val \d\.\d{3} .* chars/s", text)
    assert re.search(r"Step 100, val_loss \d", text)
    assert "time/batch" not in text
    assert "Data       [red]t.txt" in text
    assert r"[bold]\x1b]0;x\x07" in text
    assert not set(text) & {"\x1b", "\x07"}
    assert max(map(len, text.partition("Time")[0].splitlines()[1:])) <= 70
    assert drawn.rfind(b"\x1b[?25h") > drawn.rfind(b"\x1b[?25l")  # The cursor is shown again.
