import os
import random
import secrets
import subprocess
import sys
from typing import NamedTuple

import hypothesis
import numpy as np
import pytest
from helpers import ROOT, story
from servers import server  # noqa: F401 (a fixture)

from charrnn.cli.main import main
from charrnn.framework import start_keras

start_keras("tensorflow")  # as the product starts it, before any test imports it

hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, tmp_path_factory, monkeypatch):
    """Every test works in an empty folder, with a cache of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CHARRNN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.delenv("TF_CONFIG", raising=False)


@pytest.fixture(autouse=True)
def repeatable_seeds(monkeypatch):
    """A call without a seed gets a new one each time, but the same ones in every test run."""
    seeds, default_rng = random.Random(0), np.random.default_rng

    def seeded_rng(seed=None):
        return default_rng(seeds.getrandbits(32) if seed is None else seed)

    monkeypatch.setattr(np.random, "default_rng", seeded_rng)
    monkeypatch.setattr(secrets, "randbelow", seeds.randrange)


@pytest.fixture
def text_file(tmp_path):
    path = tmp_path / "story.txt"
    path.write_text(story(6000), "utf-8")
    return path


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Run a command in this process; it must succeed."""

    def run(*words, status=0, script=None):
        capsys.readouterr()
        result = Result(main(list(map(str, words)), script=script), *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return run


@pytest.fixture
def refused(cli):
    """Run a command that must fail with a short message, and return that."""

    def run(*words, script=None):
        message = cli(*words, status=2, script=script).err.partition("Error: ")[2]
        assert 1 <= len(message.splitlines()) <= 2
        return message

    return run


@pytest.fixture
def spawn():
    """Start `charrnn` as a real process, which is killed when the test ends."""
    started = []

    def start(*words, env=None, **settings):
        command = [sys.executable, "-m", "charrnn", *map(str, words)]
        environment = os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})
        environment["PYTHONDONTWRITEBYTECODE"] = "1"  # A limit on files' sizes would truncate it.
        settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | settings
        started.append(subprocess.Popen(command, env=environment, **settings))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
