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
from helpers import records_of, text_of, write

from charrnn.sources import source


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


def test_a_folder_and_its_archives_read_alike_in_a_stable_order(folder):
    assert text_of(folder) == "a/z.txt\na.txt\nb.txt"
    for kind in "zip", "tar", "gztar", "xztar":
        assert text_of(shutil.make_archive("packed", kind, folder)) == text_of(folder)
    assert text_of(shutil.copy("packed.tar.gz", "packed.tgz")) == text_of(folder)


def test_files_keep_the_order_given_and_are_read_once(folder):
    assert text_of("texts/b.txt", "texts/**/*.txt") == "b.txt\na/z.txt\na.txt"


@pytest.mark.parametrize(
    ("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", source.zstd)]
)
def test_compressed_files(suffix, module, refused):
    packed = module.compress(b"some text " * 50)
    assert text_of(write(f"t.txt.{suffix}", packed)) == "some text " * 50
    assert f"cut.{suffix}" in refused("prepare", "--data", write(f"cut.{suffix}", packed[:-9]))


def test_zstandard_with_a_window_of_2_gib():
    packer = source.zstd.ZstdCompressor(options={source.zstd.CompressionParameter.window_log: 31})
    assert text_of(write("t.zst", packer.compress(b"text") + packer.flush())) == "text"


def test_utf_16_is_named_and_never_passed_over(folder, refused):
    write("texts/a/Desktop.ini", "[.ShellClassInfo]".encode("utf-16"))
    assert text_of(folder) == "a/z.txt\na.txt\nb.txt"
    write("texts/wide.txt", "wide".encode("utf-16"))
    assert text_of(folder, members="b.txt") == "b.txt"
    assert "wide.txt is UTF-16" in refused("prepare", "--data", folder)
    assert text_of("texts/wide.txt", encoding="utf-16") == "wide"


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
    monkeypatch.setattr(source, "FREE_EXPANSION_BYTES", 1000)
    with zipfile.ZipFile("big.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("a.txt", "a" * 500_000)
    tar = shutil.make_archive("big", "bztar", write("big/a.txt", "a" * 500_000).parent)
    for name in ("big.zip", tar, write("big.bz2", bz2.compress(b"a" * 500_000))):
        assert "200 times" in refused("prepare", "--data", name)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    table, requests = b"text\nfrom afar", []
    answers = {
        "/sheet": ({"Content-Type": "text/csv; charset=utf-8"}, table),
        "/export": ({"Content-Disposition": 'attachment; filename="../a b.csv"'}, table),
        "/packed.csv": ({"Content-Encoding": "gzip"}, gzip.compress(table)),
        "/packed.csv.gz": ({"Content-Encoding": "gzip"}, gzip.compress(table)),
        "/moved": ({"Location": "/packed.csv"}, b""),
        "/blob.txt": ({"Content-Type": "text/html"}, b"<p>from afar"),
    }

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            headers, body = answers.get(self.path, ({}, gzip.compress(b"from afar")))
            status = 404 if "missing" in self.path else 302 if "Location" in headers else 200
            self.send_response(status if "charrnn" in self.headers["User-Agent"] else 403)
            for header in headers.items():
                self.send_header(*header)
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


def test_the_response_s_name_and_type_count(server):
    address, _ = server
    for path in "sheet", "export", "packed.csv", "packed.csv.gz", "moved":
        assert records_of(f"{address}/{path}") == ["from afar"]
    assert text_of(f"{address}/blob.txt") == "from afar\n"


def test_a_failed_download_is_not_kept(server, refused):
    address, requests = server
    assert "404" in refused("prepare", "--data", f"{address}/missing.txt")
    for _ in range(2):
        assert "closed after" in refused("prepare", "--data", f"{address}/cut.gz")
    assert len(requests) == 3
