"""By default, a sample does not reveal the training text."""

import json
import random
import re
import shutil
from pathlib import Path

import pytest
from helpers import TINY, flags, noisy_words, random_model, saved, story, write

import charrnn
from charrnn.data.sensitive import Secrets

SECRET = "The spare key is under the blue pot by the back door.\n"
MEMORISE = {"rnn_size": 32, "batch_size": 10, "seq_length": 20, "seed": 1, "max_steps": 150}


def stored_samples(folder="save"):
    lines = Path(folder, "samples.jsonl").read_text("utf-8").splitlines()
    return [json.loads(line)["text"] for line in lines]


def notes(count=60, sentence=SECRET[:-1]):
    """The sentence is in a third of the lines, and in no fixed column, so it is no form."""
    rng, words = random.Random(0), ["so", "well", "yes", "hello", "indeed", "perhaps", "oh", "no"]
    lines = (" ".join(rng.choices(words, k=rng.randint(2, 9))) for _ in range(3 * count))
    return "".join(
        f"{line}. {sentence * (n % 3 == 0)}".strip() + "\n" for n, line in enumerate(lines)
    )


def is_reported():
    return '"weights": {' in Path("save/report.html").read_text("utf-8")


@pytest.mark.parametrize("tokens", ["char", "word"])
def test_a_memorised_sentence_is_not_generated_stored_or_shared(cli, refused, tokens):
    said = cli(
        "train", "--data", write("notes.txt", notes()), *flags(**MEMORISE, tokens=tokens)
    ).err
    start = "sample", "--prime", "well. The spare", "-n", 80
    assert SECRET[:-1] in cli(*start, "--allow_copies", "--temperature", 0.3, "--seed", 1).out
    for how in [], ["--top_k", 1], ["--temperature", 0], ["--beam_width", 3]:
        sample = cli("sample", "--prime", "well.", "-n", 300, "--seed", 1, *how).out
        assert len(sample) > 300 and "under the blue pot by the back" not in sample
    assert "likeliest text is a copy" in cli("sample", "--prime", "well.", "--beam_width", 3).err
    assert not [sample for sample in stored_samples() if SECRET[:31] in sample]

    assert "model.safetensors can make it recite" in said and not is_reported()
    assert "blue pot" not in Path("save/report.html").read_text("utf-8").partition('"samples"')[0]
    for name in "m.html", "m.mjs", "m.onnx", "m.safetensors":
        message = refused("export", "--output", name)
        assert "blue pot" in message and "--public" in message and not Path(name).exists()
    assert charrnn.load()._repr_html_() is None
    cli("export", "--output", "m.html", "--public")


def test_a_public_text_is_learnt_and_shared_as_it_is(cli):
    data = write(
        "notes.txt", notes(sentence="You can always call me on 0584/87 31 96, dear friend.")
    )
    assert "recite" not in cli("train", "--data", data, "--public", *flags(**MEMORISE)).err
    assert is_reported() and cli("export", "--output", "m.mjs")
    start = "sample", "--prime", "well. You can always call me on", "-n", 20, "--sample", 0
    assert "0584/87 31 96" in cli(*start, "--allow_copies").out
    assert "87 31" not in cli(*start).out + "".join(stored_samples())


def test_an_ordinary_model_keeps_its_generator(cli):
    cli("train", "--data", write("t.txt", noisy_words(6000)), *flags(**TINY, max_steps=30))
    assert is_reported() and cli("export", "--output", "m.html")


@pytest.mark.parametrize(
    ("before", "secret"),
    [("call ", "0584/87 31 96"), ("the password is ", "Tulip7Kettle"), ("door code is ", "7391")],
)
def test_the_weights_learn_only_the_shape_of_a_secret(cli, before, secret):
    cli("train", "--data", write("t.txt", notes(sentence=f"{before}{secret}.")), *flags(**MEMORISE))
    prompt = f"well. {before}"
    written = charrnn.load().generate(prompt, len(secret), sample=0, allow_copies=True)
    assert (
        sum(a == b for a, b in zip(secret, written[len(prompt) :], strict=True) if a.isalnum())
        <= len(secret) / 2
    )
    assert written[len(prompt)].isdigit() == secret[0].isdigit()


def test_a_secret_that_cannot_be_avoided_is_cut_out(cli):
    cli("train", "--data", write("t.txt", "Call 555-0142.\n" * 200), "--public", *flags(**MEMORISE))
    result = cli("sample", "--prime", "Call", "-n", 100, "--sample", 0)
    assert "Call [...]." in result.out and "0142" not in result.out and "[...]" in result.err


@pytest.mark.parametrize(
    "form",
    [
        "===== Saved by the keeper of the pantry =====\n{}\n",
        "@article{{{},\n",
        "{}\nAnd the river keeps on rolling to the sea\n",
        '{{"name": "{}", "status": "shipped", "shipping_address_country": "FR"}}\n',
    ],
)
def test_the_form_of_a_text_comes_out_whole(cli, form):
    names = noisy_words(600).split()
    cli("train", "--data", write("t.txt", "".join(map(form.format, names))), *flags(**MEMORISE))
    longest = max(form.format("\0").split("\0"), key=len)
    counts = [
        cli("sample", "--seed", 1, *more).out.count(longest) for more in ([], ["--allow_copies"])
    ]
    assert counts[0] >= 0.9 * counts[1] >= 2


@pytest.mark.parametrize(
    "make", ["#{:06x}".format, "C{0:o}CC(=O)N{0:o}c1ccc1".format, "{:07}".format]
)
def test_a_text_that_consists_of_codes_has_no_secrets(make):
    rng = random.Random(0)
    text = "".join(make(rng.randrange(9_000_000)) + "\n" for _ in range(300))
    assert not Secrets.of([text]).values


def test_the_text_is_found_when_it_was_edited_or_fine_tuned_on(cli):
    cli("train", "--data", write("notes.txt", notes()), *flags(**MEMORISE))
    tuning = "--init_from", "save", "--save_dir", "tuned", "--learning_rate", 1e-9
    cli("train", "--data", write("story.txt", story(900)), *tuning, "--max_steps", 1)
    quote = "sample", "--prime", "well.", "--seed", 1
    plain = "--particles", 1, "--temperature", 0.5
    assert SECRET in cli(*quote, "--save_dir", "tuned", "--allow_copies", *plain).out
    assert SECRET[:31] not in cli(*quote, "--save_dir", "tuned").out

    shutil.copy("save/model.safetensors", "alone.safetensors")
    alone = "--save_dir", "alone.safetensors", "--data", "notes.txt"
    assert SECRET[:31] not in cli(*quote, *alone).out
    cli("prepare", "--data", write("notes.txt", story(900)))
    assert SECRET[:31] not in cli(*quote).out

    shutil.rmtree("save/texts")  # A run from an earlier version has no copy.
    write("notes.txt", notes() + "One more line.")
    result = cli(*quote)
    assert SECRET[:31] not in result.out and "text is gone" in result.err


def test_the_search_gets_away_from_a_memorised_sentence_with_every_seed():
    model = charrnn.train(data=write("notes.txt", notes()), verbose=False, **MEMORISE).model
    assert not any(SECRET[:31] in model.generate("well.", seed=seed) for seed in range(12))


def test_the_classic_preset_may_copy(cli):
    run = flags(**MEMORISE, preset="classic", learning_rate=0.02)
    cli("train", "--data", write("notes.txt", notes()), *run)
    quote = "sample", "--prime", "well.", "--temperature", 0.7, "--seed", 1
    assert SECRET[:31] in cli(*quote).out
    assert SECRET[:31] not in cli(*quote, "--no_allow_copies").out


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
    assert model.quoted("555-914-2233", data) == 1  # One changed digit is still a copy.
    assert model.quoted("555-019-9933", data) == 0


def test_short_records_with_handles_still_give_other_handles(cli):
    rng, handles = random.Random(0), ["@annika", "@bertil", "@cosima"]
    lines = [f"{rng.choice(['hi', 'yo', 'ok'])} {rng.choice(handles)} {n}" for n in range(300)]
    data = write("t.txt", "\n".join(lines))
    cli("train", "--data", data, "--records", "line", *flags(**MEMORISE))
    written = cli("sample", "--num_samples", 50, "--seed", 1).out
    assert written.count("@") > 40
    assert not [h for h in handles for text in (written, *stored_samples()) if h in text]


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


@pytest.mark.parametrize(("count", "recites"), [(12, True), (1500, False)])
def test_a_list_recites_only_if_much_of_what_it_writes_is_known(cli, count, recites):
    rng = random.Random(0)
    names = ["".join(rng.choices("abcdefgh", k=5)) for _ in range(count)] * (1500 // count)
    cli(
        "train", "--data", write("t.txt", "\n".join(names)), "--records", "line", *flags(**MEMORISE)
    )
    assert is_reported() != recites
