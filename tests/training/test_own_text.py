"""A run holds its text, so nothing that happens to the source or the cache can change it."""

import json
import os
import shutil
from pathlib import Path

import pytest
from helpers import (
    ROOT,
    TINY,
    assert_same_weights,
    flags,
    last_weights,
    noisy_words,
    record,
    stop_after,
    write,
)

import charrnn
from charrnn.store.run_folder import RunFolder

TEXT, OTHER = noisy_words(3000), noisy_words(3000).translate(str.maketrans("abcd", "wxyz"))
RUN = flags(**TINY, max_steps=20)


def lose_source_and_cache(cli):
    write("t.txt", OTHER)
    cli("prepare", "--data", "t.txt")
    shutil.rmtree(os.environ["CHARRNN_CACHE_DIR"])


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("cut", [[], ["--record_separator", "p "]], ids=["text", "records"])
def test_a_moved_run_needs_neither_its_source_nor_its_cache(cli, monkeypatch, has_links, cut):
    def no_link(*_):
        raise OSError("Invalid cross-device link")

    if not has_links:
        monkeypatch.setattr(Path, "hardlink_to", no_link)
    command = "train", "--data", write("t.txt", TEXT), *RUN, *cut
    cli(*command, "--save_dir", "whole")
    stop_after(monkeypatch, 7)
    cli(*command, "--save_dir", "old", status=130)
    (ids,) = Path("old/texts").glob("*/data.npy")
    assert ids.stat().st_nlink == (3 if has_links else 1)
    assert os.name == "nt" or not ids.parent.stat().st_mode & 0o077
    lose_source_and_cache(cli)
    Path("old").rename("save")

    cli("train", "--resume")
    assert_same_weights(last_weights(), last_weights("whole"))
    passage = max(TEXT.split("p "), key=len).strip()
    assert (charrnn.load().quoted(passage), charrnn.load().quoted(OTHER[:99])) == (1, 0)
    cli("train", "--init_from", "save", "--save_dir", "tuned", "--max_steps", 1)
    assert record("tuned")["validation"] == record()["validation"]


def test_repeating_the_command_after_the_source_has_changed_says_so(cli, monkeypatch):
    command = "train", "--resume", "--data", write("t.txt", TEXT), *RUN
    stop_after(monkeypatch, 7)
    cli(*command, status=130)
    began_with = record()["data_sha256"]
    write("t.txt", OTHER)
    assert "keeps its own copy" in cli(*command).err
    assert (record()["state"], record()["data_sha256"]) == ("finished", began_with)


def test_a_run_keeps_its_ancestors_texts_and_drops_other_runs_texts(cli):
    for name, text, start in ("a", TEXT, []), ("b", OTHER, ["--init_from", "save"]):
        cli("train", "--data", write(name, text), *flags(**TINY, max_steps=1), *start)
        Path(name).unlink()
    tuned = charrnn.load()
    shutil.rmtree(os.environ["CHARRNN_CACHE_DIR"])
    assert [charrnn.load().quoted(text[:99]) for text in (TEXT, OTHER)] == [1, 1]

    cli("train", "--data", write("c", TEXT.upper()), *flags(**TINY, max_steps=1))
    assert [charrnn.load().quoted(text[:99]) for text in (TEXT, TEXT.upper())] == [0, 1]
    assert len(list(Path("save/texts").iterdir())) == 1
    assert charrnn.load(RunFolder("save").earlier_runs()[0].path).quoted(TEXT[:99]) == 1
    assert tuned.quoted(OTHER[:99]) == 1


def test_a_text_that_is_damaged_is_never_used(cli):
    cli("train", "--data", write("t.txt", TEXT), *flags(**TINY, max_steps=1))
    lose_source_and_cache(cli)
    (ids,) = Path("save/texts").glob("*/data.npy")
    write(ids, ids.read_bytes()[:-9] + bytes(9))
    assert "text is gone" in cli("sample").err
    with pytest.raises(charrnn.CharRNNError, match="gone or has changed"):
        charrnn.load().quoted(OTHER)


def test_a_cache_that_is_rebuilt_while_the_run_starts_is_not_taken(cli):
    def replace_source(event):
        if isinstance(event, charrnn.events.Started):
            write("t.txt", OTHER)
            charrnn.prepare(data="t.txt")

    model, _ = charrnn.train(
        data=write("t.txt", TEXT), max_steps=1, callbacks=[replace_source], **TINY
    )
    assert model.quoted(TEXT[:99]) == 1


def test_fine_tuning_reads_the_source_again_only_if_asked(cli):
    cli("train", "--data", write("t.txt", TEXT), *flags(**TINY, max_steps=1))
    write("t.txt", OTHER)
    for folder, words in ("own", []), ("named", ["--data", "t.txt"]), ("lower", ["--lowercase"]):
        cli("train", "--init_from", "save", "--save_dir", folder, "--max_steps", 1, *words)
        assert (record(folder)["data_sha256"] == record()["data_sha256"]) == (folder == "own")


@pytest.fixture(params=["format_1", "format_2", "format_3"])
def expected(request):
    shutil.copytree(ROOT / "tests" / request.param, ".", dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_text())


@pytest.mark.parametrize("lost", ["*.npy", "input.txt"])
def test_an_older_run_adopts_its_source_or_its_cache(cli, expected, lost):
    for path in Path("text").glob(lost):
        path.unlink()
    cli("train", "--resume", "--save_dir", "run")
    rows = RunFolder("run").metrics.read()
    assert [row["train_loss"] for row in rows] == pytest.approx(expected["train_losses"], abs=2e-3)
    shutil.rmtree("text")
    cli("train", "--resume", "--save_dir", "run", "--max_steps", record("run")["step"] + 1)


def test_an_older_run_whose_text_has_changed_goes_on_as_fine_tuning(cli, expected):
    before = record("run")
    Path("text/data.npy").unlink()
    write("text/input.txt", Path("text/input.txt").read_text() + "A new line!\n")
    assert "fine-tunes its checkpoint" in cli("train", "--resume", "--save_dir", "run").err
    after = record("run")
    assert (after["start"], after["state"]) == ("model", "finished")
    assert after["step"] == before["plan"]["max_steps"] - before["step"]
    assert "!" in charrnn.load("run").vocabulary
    assert RunFolder("run").earlier_runs()[0].read_record().step == before["step"]
