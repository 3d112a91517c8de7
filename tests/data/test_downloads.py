"""URLs: revalidation, incomplete downloads, and secrets."""

import gzip
import os
import tarfile
import traceback
from pathlib import Path

import pytest
from helpers import TINY, flags, records_of, stop_after, story, text_of, write
from servers import TEXT

from charrnn import CharRNNError
from charrnn.data.reader import find_files
from charrnn.options import DataOptions
from charrnn.readers.download import downloaded
from charrnn.urls import redact

PAGE = {"Content-Type": "text/html"}
NO_LENGTH = {"Content-Length": None}
MONDAY, TUESDAY = "Mon, 01 Jan 2024 10:00:00 GMT", "Tue, 02 Jan 2024 10:00:00 GMT"


def with_secrets(url):
    return url.replace("//", "//secret-user:secret-word@") + "?token=secret-token"


def test_the_response_s_name_and_type_decide_the_format(server):
    table, packed = b"text\nfrom afar", {"Content-Encoding": "gzip"}
    urls = [
        server.offer("sheet", table, {"Content-Type": "text/csv; charset=utf-8"}),
        server.offer("export", table, {"Content-Disposition": 'attachment; filename="../a b.csv"'}),
        server.offer("packed.csv", gzip.compress(table), packed),
        server.offer("packed.csv.gz", gzip.compress(table), packed | NO_LENGTH),
        server.offer("my%20table.csv.gz", gzip.compress(table), NO_LENGTH),
        server.offer("moved", b"", {"Location": "/packed.csv"}, 302),
    ]
    for url in urls:
        assert records_of(url) == ["from afar"]
    assert text_of(server.offer("article", b"<p>from afar", PAGE)) == "from afar\n"
    assert text_of(server.offer("blob.txt", b"<p>from afar", PAGE), format="html") == "from afar\n"


@pytest.mark.parametrize(
    ("old", "new", "statuses"),
    [
        ({}, {}, [200, 200, 200]),
        ({"ETag": '"1"'}, {"ETag": '"2"'}, [200, 304, 200]),
        ({"Last-Modified": MONDAY}, {"Last-Modified": TUESDAY}, [200, 304, 200]),
        ({"Last-Modified": MONDAY, "Date": MONDAY}, {"Last-Modified": MONDAY}, [200, 200, 200]),
    ],
    ids=["no validator", "etag", "date", "changed within a second"],
)
def test_a_url_is_revalidated(server, old, new, statuses):
    url = server.offer("t.txt", b"old", old)
    assert text_of(url) == text_of(url) == "old"
    server.offer("t.txt", b"new", new)
    assert text_of(url) == "new"
    assert server.statuses == statuses


def test_a_sign_in_page_is_replaced_by_the_file(server):
    url = server.offer("export", b"<p>Sign in", PAGE)
    assert text_of(url) == "Sign in\n"
    server.offer("export", b"a\n1", {"Content-Type": "application/x-subrip"})
    assert find_files(DataOptions(data=(url,))) == downloaded(url)
    assert [path.name for path in downloaded(url)[0].parent.glob("[!.]*")] == ["export.srt"]


def test_one_request_serves_a_url_that_is_named_twice_and_clearing_makes_none(server, cli):
    url = server.offer("t.txt", headers={"ETag": '"1"'})
    assert text_of(url, url) == "from afar"
    cli("prepare", "--data", url, "--clear")
    assert (downloaded(url), server.statuses) == ([], [200])
    assert (text_of(url), server.statuses) == ("from afar", [200, 200])


def test_the_copy_is_used_when_the_server_cannot_be_reached(server, cli, refused):
    url, other = with_secrets(server.offer("t.txt")), with_secrets(server.offer("u.txt"))
    text_of(url)
    server.stop()
    result = cli("prepare", "--data", url)
    assert "| from afar" in result.out
    assert "the cached copy is used" in result.err
    assert "secret" not in result.out + result.err + refused("prepare", "--data", other)


CUT = gzip.compress(bytes(range(32, 127)) * 9)[:-20]
FAILURES = {
    "not found": (TEXT, {}, 404, "404"),
    "server error": (TEXT, {}, 503, "503"),
    "accepted": (b"Come back later", {}, 202, "202"),
    "partial": (TEXT, {}, 206, "206"),
    "redirect to nowhere": (b"Moved", {}, 302, "302"),
    "unasked 304": (b"", {}, 304, "304"),
    "redirect loop": (b"", {"Location": "/t.txt.gz?secret-token"}, 302, "TooManyRedirects"),
    "malformed redirect": (b"", {"Location": "gopher://x/?secret-token"}, 302, "malformed"),
    "empty": (b"", {}, 200, "empty"),
    "short": (TEXT, {"Content-Length": 99}, 200, "closed after 9 bytes"),
    "cut chunks": (b"2\r\nab\r\n", NO_LENGTH | {"Transfer-Encoding": "chunked"}, 200, "closed"),
    "cut gzip body": (CUT, NO_LENGTH | {"Content-Encoding": "gzip"}, 200, "closed after"),
    "cut gzip file": (CUT, NO_LENGTH, 200, "ended before"),
    "sign-in page": (b"<p>Sign in", PAGE, 200, "gave a web page"),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_download_is_refused_and_keeps_the_good_copy(server, refused, failure):
    *answer, message = FAILURES[failure]
    url = with_secrets(server.offer("t.txt.gz", *answer))
    assert message in refused("prepare", "--data", url)
    assert not downloaded(url)
    server.offer("t.txt.gz", gzip.compress(TEXT))
    assert text_of(url) == "from afar"
    server.offer("t.txt.gz", *answer)
    with pytest.raises(CharRNNError, match=message) as raised:
        text_of(url)
    assert "secret" not in "".join(traceback.format_exception(raised.value))
    assert gzip.decompress(downloaded(url)[0].read_bytes()) == TEXT


def test_a_download_is_private_and_holds_no_secret(server, cli):
    url = with_secrets(server.offer("article", b"<p>from afar", PAGE | {"ETag": '"1"'}))
    assert "secret" not in cli("prepare", "--data", url).err
    for path in downloaded(url)[0].parent.iterdir():
        assert "secret" not in path.name + path.read_text()
        assert os.name == "nt" or path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("url", ["ftp://a:secret@127.0.0.1/t.txt", "http://a:secret/1@/t.txt"])
def test_a_url_that_cannot_be_used_is_not_repeated(refused, url):
    assert "secret" not in refused("prepare", "--data", url)


def test_a_redacted_url_uses_the_copy_or_asks_for_the_whole_url(server, refused):
    url = with_secrets(server.offer("t.txt"))
    assert text_of(url) == text_of(redact(url)) == "from afar"
    downloaded(url)[0].unlink()
    assert "whole URL with --data" in refused("prepare", "--data", redact(url))
    assert server.statuses == [200]


@pytest.mark.parametrize("password", ["pa/ss", "pa?ss", "pa#ss", "pa@ss"])
def test_a_password_with_unescaped_characters_is_redacted(password):
    assert redact(f"https://me:{password}@host/a.txt").startswith("https://host/a.txt#redacted-")
    assert redact("https://host:80/@me/a.txt") == "https://host:80/@me/a.txt"


def test_a_run_resumes_on_its_text_though_the_url_has_changed(cli, server, monkeypatch):
    url = server.offer("a.txt", story(2000).encode())
    stop_after(monkeypatch, 2)
    cli("train", "--data", url, *flags(**TINY, max_steps=4), status=130)
    server.offer("a.txt", b"other")
    cli("train", "--resume")
    assert server.statuses == [200]


def test_a_tgz_that_the_server_marks_as_compressed_is_read(server):
    with tarfile.open("t.tgz", "w:gz") as tar:
        tar.add(write("t.txt", TEXT))
    url = server.offer("t.tgz", Path("t.tgz").read_bytes(), {"Content-Encoding": "gzip"})
    assert text_of(url) == "from afar"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_the_charset_of_a_response_is_used_unless_the_text_is_utf8(server, encoding):
    headers = {"Content-Type": "text/plain; charset=iso-8859-1"}
    assert text_of(server.offer("t.txt", "“déjà”".encode(encoding), headers)) == "“déjà”"


def test_a_stall_is_called_a_timeout(server, monkeypatch):
    monkeypatch.setattr("charrnn.readers.download.TIMEOUT", 0.3)
    server.seconds_before_closing = 1
    with pytest.raises(CharRNNError, match="timed out"):
        text_of(server.offer("t.txt", b"a" * 9000, {"Content-Length": 99_000}))
