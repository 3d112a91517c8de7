import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from helpers import ROOT, TINY, classic_model, flags, saved


def python(*words, **settings):
    result = subprocess.run([sys.executable, *map(str, words)], capture_output=True, **settings)
    assert result.returncode == 0, result.stderr.decode()
    return result


def test_a_wheel_trains_and_samples_outside_the_checkout(text_file):
    shutil.copytree(
        ROOT / "charrnn", "source/charrnn", ignore=shutil.ignore_patterns("__pycache__")
    )
    shutil.copytree(ROOT / "scripts", "source/scripts")
    for path in [*ROOT.glob("*.py"), ROOT / "pyproject.toml", ROOT / "README.md", ROOT / "LICENSE"]:
        shutil.copy(path, "source")
    # This builds the wheel from the source distribution, so both must have the top-level files.
    python("-m", "build", "--no-isolation", "--outdir", ".", "source")
    with zipfile.ZipFile(next(Path().glob("*.whl"))) as wheel:
        wheel.extractall("site")
    env = os.environ | {"PYTHONPATH": "site"}
    assert b"site" in python("-c", "import charrnn; print(charrnn.__file__)", env=env).stdout
    python("-m", "charrnn", "train", "--data", text_file, *flags(**TINY, max_steps=2), env=env)
    assert (
        len(python("-m", "charrnn", "sample", "-n", 9, env=env).stdout.decode().rstrip("\r\n")) > 1
    )
    assert "class Playground" in Path("save/report.html").read_text("utf-8")


def test_the_two_scripts_are_the_two_commands():
    assert b"--rnn_size" in python(ROOT / "train.py", "--help").stdout
    saved(classic_model(chars="a"))
    result = python(ROOT / "sample.py", "-n", 3)
    assert (result.stdout, result.stderr) == (b"aaaa\n", b"")
