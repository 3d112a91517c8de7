"""Damaged, encrypted and oversized files give an error, within limits on memory and time."""

from pathlib import Path

import psutil
import pytest
from helpers import text_of, write, zipped
from made_files import epub, pdf, xlsx

from charrnn.readers import sandbox
from charrnn.readers.formats import BY_EXTENSION, FORMATS

BINARY = [extension for extension, name in BY_EXTENSION.items() if FORMATS[name].binary]


@pytest.mark.parametrize(
    "extension", [*BINARY[:4], ".parquet", ".rtf", ".srt", ".mbox", ".tar", ".zst"]
)
def test_a_file_with_the_wrong_extension_is_refused(refused, extension):
    assert f"Can't read t{extension}" in refused(
        "prepare", "--data", write(f"t{extension}", "abc" * 999)
    )


def test_a_truncated_file_is_refused(refused):
    for path in map(Path, [epub("t.epub", {"a": "a"}), xlsx("t.xlsx", a=[[1]]), pdf("t.pdf", "a")]):
        write(path, path.read_bytes()[:300])
        assert f"Can't read {path} as" in refused("prepare", "--data", path)


def test_encrypted_files(refused):
    assert "has a password" in refused("prepare", "--data", pdf("t.pdf", ["a"], password="x"))
    locks = {"META-INF/encryption.xml": '<e><CipherReference URI="b/a"/></e>'}
    assert "DRM" in refused("prepare", "--data", epub("t.epub", {"a": "a"}, locks))
    assert text_of(epub("fonts.epub", {"c": "a"}, locks)) == "a\n"


def test_a_document_that_expands_too_far(refused):
    path = zipped("t.docx", {"word/document.xml": bytes(70_000_000)})
    assert "200 times its size" in refused("prepare", "--data", path)


def set_limits(monkeypatch, *, megabytes, stalled_seconds):
    monkeypatch.setattr(sandbox, "MAX_MEGABYTES", (megabytes, 0))
    monkeypatch.setattr(sandbox, "MAX_STALLED_SECONDS", (stalled_seconds, 0))
    monkeypatch.setattr(sandbox, "MAX_SECONDS", (60, 0))


def test_a_reader_that_fills_the_memory_is_stopped(refused, monkeypatch):
    set_limits(monkeypatch, megabytes=150, stalled_seconds=60)
    path = xlsx("t.xlsx", a={"A1": "text", "CV400000": "far"})
    assert "needs over 150 MB" in refused("prepare", "--data", path)


def test_a_reader_that_hangs_is_stopped(refused, monkeypatch):
    set_limits(monkeypatch, megabytes=999, stalled_seconds=2)
    before = psutil.Process().children()
    files = pdf("a.pdf", ["slow"], before=b"q Q " * 60_000_000), write("b.html", "<p>fine")
    assert "Can't read a.pdf as pdf: it took 2 s" in refused("prepare", "--data", *files)
    assert psutil.Process().children() == before
