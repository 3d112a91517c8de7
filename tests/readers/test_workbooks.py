"""Workbooks and Parquet."""

import datetime
import subprocess
import sys

import pyarrow
import pyarrow.parquet
import pytest
from helpers import ROOT, records_of, write
from made_files import ods, xlsx

from charrnn import CharRNNError
from charrnn.options import DataOptions
from charrnn.readers import formats
from charrnn.readers.archives import Source
from charrnn.readers.formats import FORMATS


def test_cells_read_as_they_are_shown():
    cells = ["a\nb", None, 1984, 0.1 + 0.2, True, datetime.date(2024, 3, 1)]
    rows = [["My list"], [], [None, "id", "Name"], *([None, 1, cell, "aside"] for cell in cells)]
    expected = ["a\nb", "1984", "0.3", "TRUE", "2024-03-01"]
    assert records_of(xlsx("t.xlsx", a=rows), field="name") == expected


def test_columns_are_numbered_from_a():
    assert records_of(xlsx("t.xlsx", a={"B3": "x", "C3": "a", "C4": "b"}), field="3") == ["a", "b"]


def test_the_sheets_that_have_the_column_are_read(cli, refused):
    text = [["id", "text"], [1, "a"]]
    xlsx("t.xlsx", about=[["Notes"], ["none"]], first=text, hidden=text, second=[["text"], ["b"]])
    assert records_of("t.xlsx") == ["a", "b"]
    assert "left out: 'about' 'hidden'" in cli("prepare", "--data", "t.xlsx").err
    assert "'id' (1)" in refused("prepare", "--data", "t.xlsx", "--field", "body")
    xlsx("t.xlsx", about=[["Notes"], ["none"]], first=[["body"], ["a"]])
    assert "'Notes' (none), 'body' (a)" in refused("prepare", "--data", "t.xlsx")


def test_libreoffice():
    assert records_of(ods("t.ods", [["id", "text"], [1, "a"], [2, "b"]])) == ["a", "b"]


def test_parquet():
    columns = {
        "picture": [b"\0", b"\0"],
        "text": ["a", None],
        "score": [float("nan"), 1.5],
        "turns": [[{"content": "b"}, {"content": "c"}], None],
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), "t.parquet", row_group_size=1)
    assert records_of("t.parquet", field=["score", "text"]) == ["a", "1.5"]
    assert records_of("t.parquet", field="turns.content") == ["b", "c"]


def test_a_missing_library_gets_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(CharRNNError, match=r"\n.* pip install .*pyarrow$"):
        next(formats.read(Source.of(write("t.parquet", "")), "parquet", DataOptions()))


def test_no_library_is_imported_before_its_format_is_read():
    modules = {f"charrnn.readers.{entry.reader.split('.')[0]}" for entry in FORMATS.values()}
    code = f"import sys, charrnn.readers, {', '.join(modules)}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    libraries = {"ijson", "lxml", "pyarrow", "pypdfium2", "python_calamine", "requests", "striprtf"}
    assert not libraries & set(imported)
