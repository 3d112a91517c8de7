"""By default, a sample does not reveal the training text."""

import json
import random
import re
import shutil
from pathlib import Path

import pytest
from helpers import TINY, flags, random_model, saved, story, write

import charrnn

SECRET = "The spare key is under the blue pot by the back door.\n"
MEMORISE = {"rnn_size": 32, "batch_size": 10, "seq_length": 20, "seed": 1, "max_steps": 150}


def longest_copy(sample, text):
    starts = range(len(sample))
    return max(
        n
        for n in range(len(sample) + 1)
        if any(sample[i : i + n] in text for i in starts[: len(sample) - n + 1])
    )


def stored_samples(folder="save"):
    lines = Path(folder, "samples.jsonl").read_text("utf-8").splitlines()
    return [json.loads(line)["text"] for line in lines]


@pytest.mark.parametrize("tokens", ["char", "word"])
def test_a_memorised_sentence_is_not_generated_or_stored(cli, tokens):
    text = SECRET * 60
    stderr = cli("train", "--data", write("notes.txt", text), *flags(**MEMORISE, tokens=tokens)).err
    assert SECRET in cli("sample", "--allow_copies", "--temperature", 0.3).out
    for how in ["--temperature", 0.3], ["--beam_width", 3]:
        sample = cli("sample", "-n", 150, *how).out
        assert len(sample) > 150 and longest_copy(sample[:200], text) <= 30
    for sample in [*stored_samples(), stderr.partition("Finished")[2]]:
        assert SECRET[:31] not in sample and SECRET[-32:-1] not in sample
    assert SECRET[:31] not in Path("save/report.html").read_text("utf-8")


def test_the_text_is_found_when_it_was_edited_or_fine_tuned_on(cli, monkeypatch, tmp_path):
    cli("train", "--data", write("notes.txt", SECRET * 60), *flags(**MEMORISE))
    tuning = "--init_from", "save", "--save_dir", "tuned", "--learning_rate", 1e-9
    cli("train", "--data", write("story.txt", story(900)), *tuning, "--max_steps", 1)
    quote = "sample", "--prime", "The spare", "--temperature", 0.1
    assert SECRET in cli(*quote, "--save_dir", "tuned", "--allow_copies").out
    assert SECRET[:31] not in cli(*quote, "--save_dir", "tuned").out

    monkeypatch.setenv("CHARRNN_CACHE_DIR", str(tmp_path / "empty"))
    write("notes.txt", SECRET * 60 + "One more line.")
    assert SECRET[:31] not in cli(*quote).out
    shutil.copy("save/model.safetensors", "alone.safetensors")
    assert (
        SECRET[:31] not in cli(*quote, "--save_dir", "alone.safetensors", "--data", "notes.txt").out
    )


def test_the_classic_preset_and_greedy_sampling_may_copy(cli):
    run = flags(**MEMORISE, preset="classic", learning_rate=0.02)
    cli("train", "--data", write("notes.txt", SECRET * 60), *run)
    assert SECRET in cli("sample", "--temperature", 0.3).out
    assert SECRET[:31] not in cli("sample", "--temperature", 0.3, "--no_allow_copies").out
    cli("train", "--data", "notes.txt", *flags(**MEMORISE))
    assert SECRET in cli("sample", "--sample", 0).out


def test_no_record_is_copied_and_the_error_names_allow_copies(cli, refused):
    pairs = [first + second for first in "abc" for second in "abc"]
    cli(
        "train",
        "--data",
        write("t.txt", "\n".join(pairs[:-2] * 30)),
        "--records",
        "line",
        *flags(**TINY, max_steps=20),
    )
    written = cli("sample", "--num_samples", 50, "--seed", 1).out.split()
    assert len(written) == 50 and not {*written, *"\n".join(stored_samples()).split()} & {
        *pairs[:-2]
    }
    assert "--allow_copies" in refused("sample", "--pattern", "a[abc]")
    assert cli("sample", "--pattern", "a[abc]", "--allow_copies").out.strip() in pairs


CONTACTS = ["@zed_9", "zed@ab.org", "https://t.co/Ab3dE9", "www.zed.example", "zed.com", "555-0142"]
CONTACTS += ["+49 (30) 5550 142"]


@pytest.mark.parametrize("contact", CONTACTS)
def test_a_contact_is_a_quotation_whatever_its_length(contact):
    data = write("t.txt", f"On 2021-03-12 {contact} said so.")
    model = charrnn.LanguageModel(
        random_model(chars=sorted({*"".join(CONTACTS), *"ZED"}), settings={"seed": 1})
    )
    assert model.generate(pattern=re.escape(contact), data=data) == contact  # The user typed it.
    request = {"pattern": "".join(f"[{char}]" for char in contact), "data": data}
    assert model.generate(allow_copies=True, **request) == contact
    with pytest.raises(charrnn.CharRNNError, match="--allow_copies"):
        model.generate(**request)
    assert model.quoted(f"ask {contact.replace('zed', 'ZED')} now", data) > 0.3
    assert model.quoted("On 2021-03-12, said zed", data) == 0


def test_a_phone_number_is_recognised_in_another_layout():
    data = write("t.txt", "Call 555-014-2233 today.")
    model = charrnn.load(saved(random_model()))
    assert model.quoted("(555) 0142233", data) > 0.8
    assert model.quoted("555-019-9933", data) == 0


def test_short_records_with_handles_still_give_other_handles(cli):
    rng, handles = random.Random(0), ["@annika", "@bertil", "@cosima"]
    lines = [f"{rng.choice(['hi', 'yo', 'ok'])} {rng.choice(handles)} {n}" for n in range(300)]
    cli(
        "train", "--data", write("t.txt", "\n".join(lines)), "--records", "line", *flags(**MEMORISE)
    )
    many = "sample", "--num_samples", 50, "--seed", 1
    assert any(handle in cli(*many, "--allow_copies").out for handle in handles)
    written = cli(*many).out
    assert written.count("@") > 25
    assert not [h for h in handles for text in (written, *stored_samples()) if h[:4] in text]


def test_indentation_is_not_a_quotation():
    line = " " * 40 + "a\n"
    model = charrnn.LanguageModel(random_model(settings={"seed": 1}))
    assert model.generate(pattern=line, data=write("t.txt", line * 3)) == line


def test_the_sparse_index_of_a_large_text_finds_every_longer_copy(monkeypatch):
    monkeypatch.setattr("charrnn.inference.training_text._MAX_NGRAMS", 300)
    rng = random.Random(0)
    # With 3,000 characters, the index keeps every tenth n-gram.
    text = "".join(rng.choice("abcdefgh") + rng.choice(" ij") for _ in range(1500))
    model, data = charrnn.load(saved(random_model())), write("t.txt", text)
    assert all(model.quoted(text[start : start + 39], data) for start in range(0, 2900, 37))


def test_a_model_is_not_checked_against_the_text_of_another_run(cli, refused):
    for seed, folder in enumerate(["save", "other"]):
        data = write(f"{folder}.txt", story(2000, seed))
        cli("train", "--data", data, *flags(**TINY, max_steps=1), "--save_dir", folder)
    cli("sample", "--max_quote", 20)
    shutil.copy("other/model.safetensors", "save")
    assert "--data" in refused("sample", "--max_quote", 20)


def test_the_index_of_a_large_text_is_cached_until_the_text_changes(monkeypatch):
    monkeypatch.setattr("charrnn.inference.training_text._MIN_CHARS_TO_CACHE", 0)
    folder, data, sample = (
        saved(random_model()),
        write("t.txt", f"{SECRET}@zed_9"),
        SECRET + "@zed_9",
    )
    assert charrnn.load(folder).quoted(sample, data) == 1
    with monkeypatch.context() as patch:
        patch.setattr("charrnn.inference.training_text._chunks", None)
        assert charrnn.load(folder).quoted(sample, data) == 1
    assert charrnn.load(folder).quoted(sample, write("t.txt", story(99))) == 0
