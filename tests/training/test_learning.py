"""A pretrained model must not show through: lists, labels, languages and new characters."""

import random
import re
import statistics

import numpy as np
import pytest
from helpers import TINY, corpus_of, flags, resolve, splits_of, story, write

import charrnn
from charrnn.data.examples import FABLES
from charrnn.data.tokenizer import END, LABEL
from charrnn.inference.network import log_softmax
from charrnn.inference.numpy_model import NumpyNetwork

ENGLISH = FABLES.read_text("utf-8")
PLAIN = {"particles": 1, "temperature": 0.8, "seed": 1}
SPANISH = (
    "el perro de la casa|una mujer con su hijo|los niños del pueblo|mi hermana pequeña",
    "quiere comer|no puede ver|está buscando|ha perdido|tiene que llevar",
    "las naranjas|un libro muy viejo|el dinero de ayer|sus zapatos nuevos|la llave",
)


def train(text, **options):
    return charrnn.train(data=write("t.txt", text), seed=1, verbose=False, **options).model


def test_a_short_list_is_learnt():
    starts = "Ash Oak Elm Fen Mor Wolf Raven Stone Frost Thorn Gold Iron".split()  # noqa: SIM905
    ends = "vale ford holm wick mere crest haven moor fell gate".split()  # noqa: SIM905
    names = random.Random(0).sample([start + end for start in starts for end in ends], 110)
    samples = train("\n".join(names), records="line").generate(
        num_samples=50, allow_copies=True, **PLAIN
    )
    assert sum(bool(re.fullmatch("[A-Z][a-z]{3,14}", name)) for name in samples) >= 45


@pytest.mark.parametrize("records", ["line", "none"])
def test_a_small_text_is_continued_in_its_language(records):
    rng = random.Random(0)
    lines = [" ".join(rng.choice(part.split("|")) for part in SPANISH) + "." for _ in range(20)]
    text = ("\n" if records == "line" else " ").join(lines) + "\n"
    model = train(text, records=records, max_steps=2, init_from="european")
    words = " ".join(
        model.generate(
            n=None if records == "line" else 100, num_samples=20, allow_copies=True, **PLAIN
        )
    ).split()
    spanish = sum(word in {"el", "los", "las", "y", "con", "del", "una", "por"} for word in words)
    assert spanish > 3 * sum(
        word in {"le", "les", "et", "der", "und", "het", "il"} for word in words
    )
    assert spanish > 10


def test_records_are_validated_and_scored_from_the_state_that_they_are_sampled_from():
    val = write("v.txt", story(600, seed=1))
    model = train(story(3000), records="line", val_data=val, max_steps=40, rnn_size=16)
    lines = val.read_text().split("\n")
    losses = [
        -np.log(model.next_probabilities(line[:end])[(*line, "<end>")[end]])
        for line in filter(None, map(str.strip, lines))
        for end in range(len(line) + 1)
    ]
    assert model._saved.start_state.any()
    assert model._saved.val_loss == pytest.approx(statistics.mean(losses), abs=1e-4)
    assert model.score_files(data=val).loss == pytest.approx(statistics.mean(losses), abs=1e-4)


def test_a_pretrained_network_holds_a_label_through_a_whole_record():
    write("two/a.txt", ENGLISH[:3000])
    write("two/b.txt", ENGLISH[3000:6000])
    start = resolve(data="two", label_by="file").start
    network, ids = NumpyNetwork(start.architecture, start.weights), start.tokenizer.ids
    text = start.tokenizer.encode(ENGLISH[:600])
    state = network.zero_state(2)
    network.forward(np.array([[ids[END], ids[LABEL + name], *text] for name in "ab"]), state)
    assert np.sum(np.abs(state[0, 0, 0] - state[0, 0, 1]) > 1) == 8


def test_continuous_text_is_cut_into_whole_passages_for_its_labels():
    texts = {"verse": story(3000), "prose": ENGLISH[:5000], "endless": "山水月" * 900}
    for name, text in texts.items():
        write(f"authors/{name}.txt", text)
    corpus = corpus_of("authors", label_by="file")
    records = corpus.tokenizer.decode(corpus.ids).split(END)
    for name, text in texts.items():
        own = [
            record.removeprefix(LABEL + name) for record in records if record[1:].startswith(name)
        ]
        assert len(own) > 4 and "".join("".join(own).split()) == "".join(text.split())


def test_labels_mix_by_their_weights_and_alike_ones_are_reported(cli, refused):
    rng = random.Random(0)
    letters = {"low": "ab", "high": "AB", "twin": "xy", "double": "xy"}
    rows = (f"{''.join(rng.choices(letters[n], k=8))},{n}\n" for n in [*letters] * 200)
    data = "--data", write("t.csv", "text,kind\n" + "".join(rows)), "--label_field", "kind"
    said = cli("train", *data, *flags(**TINY | {"rnn_size": 32}, max_steps=200)).err
    assert set(re.findall(r"'(\w+)'", re.search("can't tell (.*) from", said)[1])) == {
        "twin",
        "double",
    }

    model = charrnn.load()
    for text in "", "ab":
        low, high, mix = (
            model.next_probabilities(text, n) for n in ("low", "high", "LOW:70%, high=30")
        )
        assert mix == pytest.approx(
            {key: 0.7 * low[key] + 0.3 * high[key] for key in mix}, abs=1e-5
        )
    samples = model.generate(num_samples=200, label="low:0.7,high:0.3", allow_copies=True, **PLAIN)
    assert 0.6 < statistics.mean(sample[0].islower() for sample in samples) < 0.9
    assert model.generate(label="low,high", particles=4, seed=1).label == "low,high"
    assert "no label 'mid'" in refused("sample", "--label", "low:1,mid:1")
    assert "above 0" in refused("sample", "--label", "low:0,high:0")


def test_new_characters_do_not_predict_each_other():
    text = "他说我们今天不去学校，因为天气很冷。" * 40 + "惬惬龘，齉爩。"
    start = resolve(data=write("t.txt", text), init_from="cjk").start
    network, new = (
        NumpyNetwork(start.architecture, start.weights),
        start.tokenizer.encode("惬龘齉爩"),
    )
    logits = network.forward(start.tokenizer.encode("他说我们惬惬龘")[None], network.zero_state(1))
    assert np.exp(log_softmax(logits[0, -3:]))[:, new].sum(axis=1).max() < 0.1


def test_the_pretrained_model_s_other_characters_can_be_typed_and_scored():
    model = train(re.sub("[qzQZ0-9]", "", ENGLISH[:3000]), max_steps=2)
    assert "z" not in model.vocabulary
    quiz = "The queen took a quiz in the zoo, and the prize was quite amazing."
    for score in (
        model.score(quiz),
        model.score([quiz])[0],
        model.score_files(data=write("q.txt", quiz)),
    ):
        assert score.unknown == 0 and score.loss < 2.2
    assert "quiz" in model.generate(include="quiz", n=60, seed=1)
    assert "z" not in model.generate("A quiz", 300, seed=1)[6:]
    assert model.score("The 快").unknown == 1


@pytest.mark.parametrize("records", ["none", "line"])
def test_a_copy_in_another_wrapping_or_position_is_not_both_trained_on_and_scored(records):
    sentences = re.findall(r"[A-Z][^.\n]{55,}", ENGLISH.replace("\n", " "))
    copy = "".join(f"RT @u1: {line}\n" for line in sentences)
    if records == "none":
        copy = re.sub(r"(.{50,}?) ", "\\1\n", " ".join(sentences))
    corpus = corpus_of(write("t.txt", "\n".join([*sentences, copy])), records=records)
    train, val = (
        "".join(corpus.tokenizer.decode(part[:]).split()) for part in splits_of(corpus)[:2]
    )
    windows = [val[i : i + 40] for i in range(len(val) - 40)]
    assert len(val) > 500 and statistics.mean(window in train for window in windows) < 0.1


def test_a_small_text_holds_out_more_and_gets_no_figure_that_it_cannot_support(cli):
    said = cli(
        "train", "--data", write("t.txt", ENGLISH[:1100]), *flags(**TINY, max_steps=2, val_frac=0.1)
    ).err
    assert "too few to measure a loss" in said and "nats" not in said
    assert len(splits_of(corpus_of(write("u.txt", ENGLISH[:5000]))).val) > 350
