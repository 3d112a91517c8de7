"""Folders, globs, archives and URLs."""

import bz2
import gzip
import http.server
import lzma
import shutil
import threading
import zipfile
from pathlib import Path

import pytest
from helpers import text_of, write

from charrnn.sources import files


@pytest.fixture
def folder():
    for name in ("b.txt", "a/z.txt", "a.txt", ".hidden", ".git/x", "__MACOSX/a.txt"):
        write(f"texts/{name}", name)
    return "texts"


def test_a_folder_and_its_zip_read_alike_in_a_stable_order(folder):
    assert text_of(folder) == "a/z.txt\na.txt\nb.txt"
    assert text_of(shutil.make_archive("packed", "zip", folder)) == text_of(folder)


def test_files_keep_the_order_given_and_are_read_once(folder):
    assert text_of("texts/b.txt", "texts/**/*.txt") == "b.txt\na/z.txt\na.txt"


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_files(suffix, module, refused):
    packed = module.compress(b"some text " * 50)
    assert text_of(write(f"t.txt.{suffix}", packed)) == "some text " * 50
    assert f"cut.{suffix}" in refused("prepare", "--data", write(f"cut.{suffix}", packed[:-9]))


def test_a_binary_file_is_named_and_passed_over(folder, cli, refused):
    write("texts/photo.png", b"\x89PNG\0\0\0")
    assert "photo.png" in cli("prepare", "--data", folder).err
    assert text_of(folder) == "a/z.txt\na.txt\nb.txt"
    assert "photo.png is a binary file" in refused("prepare", "--data", "texts/photo.png")


def test_what_is_missing_or_empty_is_named(refused):
    Path("empty").mkdir()
    for name in ("nothing.txt", "*.md", "empty", write("blank.txt", ""), write("bad.zip", "x")):
        assert str(name) in refused("train", "--data", name)
    assert "karpathy/char-rnn" in refused("train", "--data_dir", "data/tinyshakespeare")
    assert not Path("save").exists()


def test_an_archive_that_expands_too_far_is_refused(refused, monkeypatch):
    monkeypatch.setattr(files, "FREE_EXPANSION_BYTES", 1000)
    with zipfile.ZipFile("big.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("a.txt", "a" * 500_000)
    for name in ("big.zip", write("big.bz2", bz2.compress(b"a" * 500_000))):
        assert "200 times" in refused("prepare", "--data", name)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    body, requests = gzip.compress(b"from afar"), []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(404 if "missing" in self.path else 200)
            self.send_header("Content-Length", str(len(body) + ("cut" in self.path)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{httpd.server_port}", requests
        httpd.shutdown()


def test_a_url_is_downloaded_once_until_it_is_cleared(server, cli):
    address, requests = server
    url = f"{address}/my text.txt.gz?raw=1"
    assert text_of(url) == text_of(url) == "from afar"
    assert len(requests) == 1
    cli("prepare", "--data", url, "--clear")
    assert (text_of(url), len(requests)) == ("from afar", 2)


def test_a_failed_download_is_not_kept(server, refused):
    address, requests = server
    assert "404" in refused("prepare", "--data", f"{address}/missing.txt")
    for _ in range(2):
        assert "closed after" in refused("prepare", "--data", f"{address}/cut.gz")
    assert len(requests) == 3
