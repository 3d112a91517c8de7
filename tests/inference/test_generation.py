import io
import itertools
import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
from helpers import ROOT, classic_model, saved, write

import charrnn
from charrnn import CharRNNError, LanguageModel
from charrnn.data.cleaning import Cleaning
from charrnn.data.tokenizer import UNKNOWN


@pytest.fixture
def model():
    return charrnn.load(saved(classic_model()))


def most_likely(model, text):
    return next(iter(model.next_probabilities(text)))


@pytest.mark.parametrize("prompt", ["a", "  ab", "a\n\nb\n", "abc " * 600], ids=len)
def test_the_prompt_appears_once_and_n_characters_follow(cli, model, prompt):
    out = cli("sample", "--prime", prompt, "-n", 20).out
    assert (out[: len(prompt)], len(out), out[-1]) == (prompt, len(prompt) + 21, "\n")
    assert model.generate(prompt, 1, sample=0) == prompt + most_likely(model, prompt)


def test_an_empty_prompt_starts_from_the_most_frequent_character():
    text = LanguageModel(classic_model(chars="xy")).generate(n=5)
    assert (text[0], len(text)) == ("x", 6)


def test_stream_and_generate_give_the_same_text_for_a_seed(model):
    assert "".join(model.stream("a", 80, seed=1)) == model.generate("a", 80, seed=1)
    assert model.generate("a", 80, seed=1) != model.generate("a", 80, seed=2)


def test_sample_2_is_greedy_except_after_a_space(model):
    text = model.generate("a ", 150, sample=2, temperature=50, seed=0)
    surprises = {text[i - 1] for i in range(2, 152) if text[i] != most_likely(model, text[:i])}
    assert surprises == {" "}


def test_samples_of_a_batch_differ_and_have_the_right_log_prob(cli, model):
    out = cli("sample", "--prime", "a", "-n", 30, "--num_samples", 5, "--stop", "c ", "--json").out
    rows = list(map(json.loads, out.splitlines()))
    assert len(rows) == 5
    assert len({row["text"] for row in rows}) > 1
    for row in rows:
        assert row["log_prob"] == pytest.approx(model.score(row["text"]).log_prob, abs=1e-3)


def test_stop_ends_a_sample_at_its_first_match_after_the_prompt(model):
    options = {"n": 5000, "stop": "ab", "temperature": 5}
    streamed = "".join(model.stream("aba", **options))
    for text in [streamed, *model.generate("aba", num_samples=9, **options)]:
        assert text.find("ab", 3) == len(text) - 2


def test_prompts_are_cleaned_and_the_unknown_token_is_never_sampled():
    cleaning = Cleaning(lowercase=True)
    model = LanguageModel(classic_model(chars=f"{UNKNOWN}éb", cleaning=cleaning))
    assert model.generate("E\u0301B", 0) == "éb"
    assert set(model.generate(n=200, temperature=50)) == {"é", "b"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--particles", 0], "--particles"),
        (["--particles", 4, "--sample", 2], "plainly"),
        (["--temperature", -1], "--temperature"),
        (["--temperature", "nan"], "--temperature"),
        (["--sample", 3], "--sample"),
        (["-n", -1], "-n"),
        (["--top_p", 0], "--top_p"),
        (["--stop", "\\n"], "literally"),
        (["--output", "save/model.safetensors"], "is a model"),
        (["--output", "."], "is a folder"),
        (["--novel"], "--records"),
        (["--beam_width", 2, "--top_k", 2], "--top_k"),
        (["--prime_file", "nothing.txt"], "nothing.txt"),
        (["--output", "no/folder.txt"], "folder.txt"),
    ],
)
def test_a_bad_request_is_refused(refused, model, flags, message):
    assert message in refused("sample", *flags)


def test_the_prompt_and_the_output_can_be_files(cli, model, monkeypatch):
    cli("sample", "--prime_file", write("p.txt", "\ufeffa\r\nb"), "-n", 0, "--output", "o.txt")
    assert Path("o.txt").read_bytes() == b"a\nb\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"cab")))
    assert cli("sample", "--prime-file", "-", "-n", 0).out == "cab\n"


def test_a_model_of_bytes_writes_bytes(cli):
    saved(classic_model(chars="\xc3\xa9\xff", cleaning=Cleaning(raw_bytes=True)))
    cli("sample", "--prime", "é", "-n", 200, "--temperature", 50, "--output", "o.bin")
    written = Path("o.bin").read_bytes()
    assert (written[:2], len(written), set(written[:-1])) == ("é".encode(), 203, {0xC3, 0xA9, 0xFF})


def test_streaming_takes_no_more_memory_for_more_text(model):
    def peak(n):
        tracemalloc.start()
        sum(1 for _ in model.stream(n=n))
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    peak(10_000)  # The first call builds and compiles the network.
    assert peak(20_000) < peak(10_000) + 5000


def test_a_closed_pipe_is_no_error_and_a_pipe_gets_utf8(spawn):
    saved(classic_model(chars="中文"))
    process = spawn("sample", "-n", 1_000_000, env={"PYTHONIOENCODING": "ascii"})
    assert set(process.stdout.read(30).decode()) <= {"中", "文"}
    process.stdout.close()
    assert (process.wait(), process.stderr.read()) == (0, b"")


def test_only_training_imports_tensorflow(model, text_file):
    program = f"""if True:
        import sys
        sys.path.insert(0, {str(ROOT)!r})
        from charrnn.cli.main import main
        for words in ("sample", "evaluate --data story.txt", "prepare --data story.txt",
                      "export --format html", "export --format onnx"):
            assert main(words.split()) == 0
        for words in ("runs", "train --rnn_size 0", "train --wrong", "train --data missing.txt",
                      "train --data story.txt --batch_size 9000 --seq_length 9"):
            assert main(words.split()) == 2
        assert not sys.modules.keys() & {{"tensorflow", "keras", "llvmlite"}}
    """
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def strings(alphabet, lengths):
    return ["".join(chars) for n in lengths for chars in itertools.product(alphabet, repeat=n)]


class TestRecords:
    CORPUS = strings("ab", [1, 2])

    @pytest.fixture
    def model(self):
        model = classic_model(chars="ab", records=self.CORPUS)
        saved(model)
        return charrnn.LanguageModel(model)

    def test_n_whole_records_are_printed(self, cli, model):
        out = cli("sample", "--num_samples", 30, "-n", 1, "--temperature", 3, "--json").out
        rows = list(map(json.loads, out.splitlines()))
        assert len(rows) == 30
        assert max(len(row["text"]) for row in rows) > 1
        for row in rows:  # Both values include the end of the record.
            assert row["log_prob"] == pytest.approx(model.score(row["text"]).log_prob, abs=1e-3)
        assert len(cli("sample", "--num_samples", 7).out.splitlines()) == 7

    def test_novel_and_length_limits_reject_records(self, model):
        options = {"num_samples": 50, "temperature": 5, "seed": 0}
        assert set(model.generate(**options)) & set(self.CORPUS)
        assert not set(model.generate(novel=True, **options)) & set(self.CORPUS)
        assert set(map(len, model.generate("a", min_length=3, max_length=4, **options))) == {3, 4}

    def test_novel_records_do_not_repeat(self, model):
        samples = model.generate(novel=True, max_length=3, num_samples=8, temperature=5)
        assert sorted(samples) == strings("ab", [3])

    def test_it_gives_up_when_nothing_fits(self, model):
        with pytest.raises(CharRNNError, match=r"Gave up after finding 0 of 1.*in the corpus"):
            model.generate(novel=True, max_length=2)
        with pytest.raises(CharRNNError, match="remove --real_words or --novel"):
            model.generate(novel=True, real_words=True, data=write("t.txt", "\n".join(self.CORPUS)))

    def test_beam_search_finds_the_most_likely_records(self, model):
        ranked = sorted(strings("ab", range(1, 6)), key=lambda text: -model.score(text).log_prob)
        assert model.generate(beam_width=64, num_samples=6, max_length=5) == ranked[:6]


def test_a_wide_beam_matches_exhaustive_search_and_a_narrow_one_is_greedy():
    model = LanguageModel(classic_model(chars="abc"))
    every = {"a" + text: model.score("a" + text).log_prob for text in strings("abc", [5])}
    ranked = sorted(every, key=every.get, reverse=True)
    found = model.generate("a", 5, beam_width=81, num_samples=10)
    assert found == ranked[:10]
    assert [text.log_prob for text in found] == pytest.approx([every[t] for t in found], abs=1e-4)
    assert model.generate("a", 30, beam_width=1) == model.generate("a", 30, sample=0)
