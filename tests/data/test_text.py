"""Decoding and cleaning continuous text."""

import gzip
import hashlib
import json
import unicodedata
import zipfile

import pytest
from helpers import corpus_of, text_of, write
from hypothesis import given
from hypothesis import strategies as st

from charrnn import CharRNNError
from charrnn.data import cleaning, preprocess
from charrnn.data.cleaning import Cleaning
from charrnn.data.tokenizer import UNKNOWN
from charrnn.readers import archives

CLEAN = "Café  naïve \n\n\tback\\slash 한글\n"


def test_one_text_has_one_hash_however_it_was_saved(cli):
    write("bom.txt", "\ufeff" + CLEAN)
    write("crlf.txt", CLEAN.replace("\n", "\r\n"))
    write("cr.txt", CLEAN.replace("\n", "\r"))
    write("nfd.txt", unicodedata.normalize("NFD", CLEAN))
    write("packed.txt.GZ", gzip.compress(CLEAN.encode()))
    with zipfile.ZipFile("packed.zip", "w") as archive:
        archive.writestr("text.txt", CLEAN)
    for name in ("bom.txt", "crlf.txt", "cr.txt", "nfd.txt", "packed.txt.GZ", "packed.zip"):
        report = json.loads(cli("prepare", "--data", name, "--json").out)
        assert report["sha256"] == hashlib.sha256(CLEAN.encode()).hexdigest(), name
        assert (report["chars"], report["vocab_size"]) == (len(CLEAN), len(set(CLEAN)))


@given(
    text=st.text(
        st.sampled_from("aE \n\r\u0301\u1112\u1161\u11ab😀Σ&;lt"), min_size=1, max_size=60
    ),
    block=st.integers(1, 9),
    encoding=st.sampled_from(["utf-8", "utf-16"]),
    steps=st.fixed_dictionaries({"lowercase": st.booleans(), "unescape_html": st.booleans()}),
)
def test_chunk_borders_change_nothing(monkeypatch, text, block, encoding, steps):
    monkeypatch.setattr(archives, "BLOCK_BYTES", block)
    path = write("t.txt", f"x{text}".encode(encoding))
    expected = Cleaning(remove=("aE+",), **steps).apply(f"x{text}")
    assert text_of(path, encoding=encoding, remove="aE+", **steps) == expected


@given(st.lists(st.text(st.sampled_from("e \u0301\u0323\u1112\u1161\u11ab中"), max_size=9)))
def test_a_line_too_long_to_buffer_is_cut_between_letters(monkeypatch, chunks):
    monkeypatch.setattr(cleaning, "_MAX_PENDING_CHARS", 5)
    chunks = ["中" * 4, *chunks]
    expected = unicodedata.normalize("NFC", "".join(chunks))
    assert "".join(Cleaning().apply_to_chunks(chunks)) == expected


@given(st.text(min_size=1))
def test_any_text_comes_back_from_its_ids(text):
    assert text_of(write("t.txt", f"{' ' * 8000}{text}"), verbatim=True)[8000:] == text


@pytest.mark.parametrize(("distinct", "width"), [(255, 1), (256, 1), (257, 2), (65_537, 4)])
def test_ids_take_the_smallest_type_that_fits(distinct, width):
    text = "".join(map(chr, range(0x30000, 0x30000 + distinct)))
    corpus = corpus_of(write("t.txt", text))
    assert corpus.ids.itemsize == width
    assert corpus.tokenizer.decode(corpus.ids) == text
    assert corpus.tokenizer.encode(text).tolist() == corpus.ids.tolist()


def test_too_many_distinct_characters_are_refused(monkeypatch):
    monkeypatch.setattr(preprocess, "MAX_VOCAB_SIZE", 3)
    with pytest.raises(CharRNNError, match="more than 3 distinct"):
        corpus_of(write("t.txt", "abcd"))


def test_a_wrong_encoding_is_reported_with_its_position(refused, monkeypatch):
    monkeypatch.setattr(archives, "BLOCK_BYTES", 4)
    write("t.txt", b"one\ntwo\nit\x92s")
    message = refused("train", "--data", "t.txt")
    assert all(part in message for part in ("t.txt", "0x92", "line 3", "offset 10", "--encoding"))
    assert text_of("t.txt", encoding="cp1252").endswith("it’s")


def test_the_locale_changes_nothing(spawn):
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    out, _ = spawn("prepare", "--data", write("t.txt", CLEAN), "--json", env=env).communicate()
    assert set(json.loads(out)["rare"]) == set(CLEAN)


def test_bytes_are_left_as_they_are():
    raw = bytes(range(256)) + b"\r\n"
    assert text_of(write("t.bin", raw), encoding="bytes").encode("latin-1") == raw


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"lowercase": True}, "hi @bo &amp; co\nnext\n"),
        ({"newlines_to_spaces": True}, "Hi @Bo &amp; Co Next "),
        ({"remove": [r"@\w+ ", "^N", "C[^ ]*"]}, "Hi &amp; \next\n"),
        ({"unescape_html": True}, "Hi @Bo & Co\nNext\n"),
        ({"skip": 3, "max_chars": 5}, "@Bo &"),
        ({"skip": 14, "max_chars": 4}, "o\nNe"),
    ],
)
def test_cleaning(options, expected, monkeypatch):
    monkeypatch.setattr(archives, "BLOCK_BYTES", 4)
    assert text_of(write("t.txt", "Hi @Bo &amp; Co\nNext\n"), **options) == expected


def test_the_rarest_characters_become_one_token():
    assert text_of(write("t.txt", "aaabbcd"), max_vocab=3) == "aaabb" + UNKNOWN * 2
    assert text_of("t.txt", max_vocab=4) == "aaabbcd"
