"""Folders, globs and archives."""

import bz2
import gzip
import json
import lzma
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from helpers import TINY, flags, record, text_of, write, zipped

from charrnn.readers import archives


@pytest.fixture
def folder():
    for name in (
        "b.txt",
        "a/z.txt",
        "a.txt",
        ".hidden",
        ".git/x",
        "__MACOSX/a.txt",
        "a/Desktop.ini",
    ):
        write(f"texts/{name}", name)
    return "texts"


def test_a_folder_and_its_archives_give_the_same_text_in_a_stable_order(folder):
    assert text_of(folder) == "a/z.txt\na.txt\nb.txt"
    for kind in "zip", "tar", "gztar", "xztar":
        assert text_of(shutil.make_archive("packed", kind, folder)) == text_of(folder)
    assert text_of(shutil.copy("packed.tar.gz", "packed.tgz")) == text_of(folder)


def test_files_keep_the_order_given_and_are_read_once(folder):
    assert text_of("texts/b.txt", "texts/**/*.txt") == "b.txt\na/z.txt\na.txt"


@pytest.mark.parametrize(
    ("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", archives.zstd)]
)
def test_compressed_files(suffix, module, refused):
    packed = module.compress(b"some text " * 50)
    assert text_of(write(f"t.txt.{suffix}", packed)) == "some text " * 50
    assert f"cut.{suffix}" in refused("prepare", "--data", write(f"cut.{suffix}", packed[:-9]))


def test_zstandard_with_a_window_of_2_gib():
    packer = archives.zstd.ZstdCompressor(
        options={archives.zstd.CompressionParameter.window_log: 31}
    )
    assert text_of(write("t.zst", packer.compress(b"text") + packer.flush())) == "text"


def test_utf_16_is_read_and_never_skipped(folder):
    write("texts/a/Desktop.ini", "[.ShellClassInfo]".encode("utf-16"))
    assert text_of(folder) == "a/z.txt\na.txt\nb.txt"
    write("texts/wide.txt", "wide".encode("utf-16"))
    assert text_of(folder, members="b.txt") == "b.txt"
    assert text_of(folder).endswith("b.txt\nwide")
    assert text_of("texts/wide.txt", encoding="utf-16") == "wide"


def test_a_binary_file_is_named_and_skipped(folder, cli, refused):
    write("texts/photo.png", b"\x89PNG\0\0\0")
    assert "photo.png" in cli("prepare", "--data", folder).err
    assert text_of(folder) == "a/z.txt\na.txt\nb.txt"
    assert "photo.png is a binary file" in refused("prepare", "--data", "texts/photo.png")


def test_a_missing_or_empty_input_is_named_in_the_error(refused):
    Path("empty").mkdir()
    for name in ("nothing.txt", "*.md", "empty", write("blank.txt", ""), write("bad.zip", "x")):
        assert str(name) in refused("train", "--data", name)
    assert "karpathy/char-rnn" in refused("train", "--data_dir", "data/tinyshakespeare")
    assert not Path("save").exists()


def test_an_archive_that_expands_too_far_is_refused(refused, monkeypatch):
    monkeypatch.setattr(archives, "FREE_EXPANSION_BYTES", 1000)
    with zipfile.ZipFile("big.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("a.txt", "a" * 500_000)
    tar = shutil.make_archive("big", "bztar", write("big/a.txt", "a" * 500_000).parent)
    for name in ("big.zip", tar, write("big.bz2", bz2.compress(b"a" * 500_000))):
        assert "200 times" in refused("prepare", "--data", name)


@pytest.mark.parametrize("damage", ["at a header", "in a header", "zeroed", "garbled", "no end"])
def test_an_incomplete_tar_is_refused(refused, damage):
    with tarfile.open("whole.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
        for name in "abc":
            archive.add(write(f"{name}.txt", name))
    whole = Path("whole.tar").read_bytes()
    content = {
        "at a header": whole[:1024],
        "in a header": whole[:1100],
        "zeroed": whole[:1024] + bytes(512) + whole[1536:],
        "garbled": whole[:1024] + b"x" * 512 + whole[1536:],
        "no end": whole[:3072],
    }[damage]
    assert text_of("whole.tar") == "a\nb\nc"
    for path in write("t.tar", content), write("t.tar.gz", gzip.compress(content)):
        assert "truncated or damaged" in refused("prepare", "--data", path)


def test_a_zip_that_is_cut_after_a_zip_inside_it_is_refused(refused):
    with zipfile.ZipFile("whole.zip", "w") as archive:
        archive.write(zipped("inner.zip", {"a.txt": "a"}))
        archive.writestr("b.txt", "b" * 1000)
    cut = write("t.zip", Path("whole.zip").read_bytes()[:-900])
    assert "truncated or damaged" in refused("prepare", "--data", cut)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("b.docx", b"PK\3\4 is all that is left"),
        ("b.html", b"<p>caf\xe9"),
        ("b.txt", "no byte-order mark".encode("utf-16-le")),
        ("b.odt", b"PK\3\4\0"),
    ],
)
def test_a_document_that_cannot_be_read_is_never_skipped(refused, name, content):
    write("texts/a.txt", "a"), write(f"texts/{name}", content)
    assert name in refused("prepare", "--data", "texts")
    assert text_of("texts", members="a.txt") == "a"


def test_an_archive_inside_an_archive_is_never_skipped(refused):
    inner = Path(zipped("inner.zip", {"b.txt": "b"})).read_bytes()
    zipped("t.zip", {"a.txt": "a", "inner.zip": inner})
    assert "inner.zip is an archive inside" in refused("prepare", "--data", "t.zip")


@pytest.mark.skipif(os.name == "nt", reason="Making links needs a privilege on Windows.")
def test_linked_folders_are_read_once(refused):
    write("texts/real/a.txt", "a"), write("elsewhere/b.txt", "b"), write("outside.txt", "no")
    links = {
        "texts/linked": "elsewhere",
        "texts/again": "texts/real",
        "texts/real/cycle": "texts",
        "texts/parent": ".",
        "elsewhere/back": "texts",
    }
    for link, target in links.items():
        Path(link).symlink_to(Path(target).absolute())
    assert text_of("texts") == "b\na"
    assert text_of("texts", members="real") == "a"
    shutil.rmtree("elsewhere")
    assert "linked is a broken link" in refused("prepare", "--data", "texts")


def test_the_example_is_found_wherever_an_older_run_stored_it(cli):
    cli("train", *flags(**TINY, max_steps=1))
    stored = record()
    stored["plan"]["data"] = ["/elsewhere/charrnn/sources/fables.txt"]
    write("save/run.json", json.dumps(stored))
    shutil.rmtree("save/texts")
    assert "gone" not in cli("sample").err
