"""Declared encodings, and the messages about wrong ones."""

import pytest
from helpers import records_of, text_of, write

RUSSIAN = "Ёж спит"


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("t.html", f'<html><meta charset="koi8-r"><p>{RUSSIAN}', "koi8-r"),
        ("t.html", f"<META content='text/html; CHARSET=Windows-1251'>\n{RUSSIAN}", "cp1251"),
        ("t.html", f'<meta charset="iso-8859-1"><p>{RUSSIAN}', "utf-8"),
        ("t.fb2", f'<?xml version="1.0" encoding="windows-1251"?><body>{RUSSIAN}</body>', "cp1251"),
        ("t.fb2", f'<?xml version="1.0" encoding="Shift_JIS"?><body>{RUSSIAN}</body>', "cp932"),
        ("t.fb2", f'<?xml version="1.0" encoding="UTF-16"?><body>{RUSSIAN}</body>', "utf-16"),
        ("t.txt", RUSSIAN + "\r\n", "utf-16"),
        ("t.txt", "\ufeff" + RUSSIAN + "\n", "utf-16-be"),
    ],
)
def test_a_file_is_read_in_the_encoding_that_it_declares(name, content, encoding):
    assert text_of(write(name, content.encode(encoding))) == RUSSIAN + "\n"


def test_the_flag_overrides_a_wrong_declaration():
    page = f'<meta charset="iso-8859-1">{RUSSIAN}'.encode("cp1251")
    assert text_of(write("t.html", page), encoding="cp1251") == RUSSIAN + "\n"


@pytest.mark.parametrize("charset", ["zlib", "idna", "unicode_escape", "nonsense"])
def test_a_declaration_of_something_else_is_ignored(charset):
    assert text_of(write("t.html", f'<meta charset="{charset}">a\\x41')) == "a\\x41\n"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_the_error_names_the_line_and_other_encodings(refused, line_end):
    path = write("t.csv", line_end.join(["text", "a", "b", "façade"]).encode("mac_roman"))
    message = refused("prepare", "--data", path, "--encoding", "windows-1252")
    assert "on line 4" in message
    assert "cp949 (Korean)" in message
    assert "cp1252" not in message
    assert records_of(path, encoding="mac_roman")[-1] == "façade"


@pytest.mark.parametrize("flags", [[], ["--encoding", "cp1252"]])
def test_files_in_two_encodings_are_never_garbled(refused, flags):
    write("all/a.txt", "a" * 9000 + "déjà")
    write("all/b.txt", "déjà".encode("cp1252"))
    write("all/c.txt", "plain")
    message = refused("prepare", "--data", "all", *flags)
    assert "not UTF-8, but the others are: 'all/b.txt'. Save" in message
    assert text_of("all/b.txt", "all/c.txt", encoding="cp1252") == "déjà\nplain"


def test_japanese_from_windows_is_read_as_advised_and_as_declared(refused):
    path = write("t.txt", "①番".encode("cp932"))
    assert "cp932 (Japanese)" in refused("prepare", "--data", path)
    assert text_of(path, encoding="cp932") == "①番"
    assert text_of(write("t.html", '<meta charset="Shift_JIS">①番'.encode("cp932"))) == "①番\n"
