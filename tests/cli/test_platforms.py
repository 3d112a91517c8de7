"""Ctrl-C during the first imports, and two habits of Windows."""

import errno
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, corpus_of

from charrnn import errors


@pytest.mark.parametrize("script", ["train.py", "sample.py"])
def test_ctrl_c_during_the_imports_gives_no_traceback(script):
    program = f"""if True:
        import runpy, sys
        def interrupt(event, arguments):
            if event == "import" and arguments[0] == "argparse":
                raise KeyboardInterrupt
        sys.addaudithook(interrupt)
        runpy.run_path({str(ROOT / script)!r}, run_name="__main__")
    """
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, cwd=ROOT)
    assert result.returncode != 0
    assert not result.stderr


@pytest.mark.parametrize("on_windows", [True, False])
def test_windows_calls_a_closed_pipe_an_invalid_argument(cli, monkeypatch, on_windows):
    def write(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(errors, "ON_WINDOWS", on_windows)
    monkeypatch.setattr("charrnn.cli.main._run", write)
    monkeypatch.setattr("charrnn.cli.main.redirect_to_null", lambda _: None)
    assert bool(cli("sample", status=0 if on_windows else 2).err) != on_windows


@pytest.mark.parametrize("on_windows", [True, False])
def test_on_windows_no_mapping_blocks_the_rebuild_of_a_cache(text_file, monkeypatch, on_windows):
    monkeypatch.setattr(errors, "ON_WINDOWS", on_windows)
    assert isinstance(corpus_of(text_file).ids.base, np.memmap) != on_windows
