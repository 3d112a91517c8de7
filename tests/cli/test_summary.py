"""The summaries at the start and at the end of a run."""

from dataclasses import replace
from pathlib import Path

import pytest
from helpers import TINY, flags, stop_after, write

from charrnn.cli.summary import end_summary, start_summary
from charrnn.events import Size, Started, Stopped
from charrnn.options import RunConfig

STARTED = Started(
    options=RunConfig.of({"data": "t.txt", "max_steps": 100}),
    train=Size(9000, None),
    val=Size(1000, None),
    test=None,
    vocab_size=30,
    chars_per_token=1.0,
    labels=(),
    preview=(),
    parameters=5000,
    start="scratch",
    shortfall=None,
    changed_network=None,
    network_file=None,
    loader_file=Path("other/utils.py"),
    changed_loader=None,
    device="CPU",
    kernel="fused",
    steps_per_epoch=10,
    total_steps=100,
    step=0,
    name="run",
)
STOPPED = Stopped(
    reason="finished",
    step=100,
    seconds=1.0,
    best_step=100,
    best_val_loss=1.5,
    train_loss=1.45,
    val_loss=1.5,
    test_loss=None,
    sample="text",
    quoted=0.0,
    unigram_loss=3.0,
    val_losses={50: 1.8, 100: 1.5},
)


def row(name, **fields):
    lines = start_summary(replace(STARTED, **fields)).splitlines()
    return next((line.removeprefix(name).strip() for line in lines if line.startswith(name)), None)


def test_the_source_of_the_network_is_always_named():
    assert row("Network") == "the standard network"
    path = write("model.py", "").resolve()
    assert row("Network", network_file=path) == "model.py, the standard network"
    assert row("Network", network_file=path, changed_network=path) == "model.py, edited"


def test_an_unused_model_file_in_the_current_folder_is_pointed_out():
    write("model.py", "")
    assert row("Network").startswith("the standard network, not ./model.py")
    other = write("other/model.py", "")
    assert row("Network", network_file=other, changed_network=other) == (
        f"{other}, edited, not ./model.py (to use it, add --network model.py)"
    )


def test_an_edited_loader_is_named_and_an_unused_one_is_pointed_out():
    assert row("Loader") is None
    path = write("utils.py", "").resolve()
    assert row("Loader") == "the standard TextLoader, not ./utils.py"
    assert row("Loader", loader_file=path, changed_loader="Mine") == "Mine in utils.py"
    assert row("Loader", changed_loader="Mine") == f"Mine in {STARTED.loader_file}, not ./utils.py"
    assert row("Loader", loader_file=path) is None


@pytest.mark.parametrize(
    ("changes", "is_falling"),
    [
        ({}, True),
        ({"val_losses": {50: 1.505, 100: 1.5}}, False),
        ({"train_loss": 1.2}, False),
        ({"unigram_loss": 1.52}, False),  # The model is no better than counting characters.
    ],
)
def test_the_summary_says_still_falling_or_add_text_but_not_both(changes, is_falling):
    run = replace(STARTED, shortfall="The text is too small. Add text.")
    summary = end_summary(run, replace(STOPPED, **changes), "charrnn train")
    assert ("still falling" in summary) == is_falling
    assert ("Add text" in summary) != is_falling


def test_a_flat_curve_is_not_falling_after_a_late_resume(cli, text_file, monkeypatch):
    options = TINY | {"max_steps": 60, "val_every": 20, "dropout": 0, "learning_rate": 1e-6}
    stop_after(monkeypatch, 50)
    cli("train", "--data", text_file, *flags(**options), status=130)
    summary = cli("train", "--resume").err
    assert "at step 60." in summary  # The last model is the best.
    assert "still falling" not in summary
