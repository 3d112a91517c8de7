import json
import math

import numpy as np
import pytest
from helpers import random_model, saved, write
from hypothesis import given
from hypothesis import strategies as st

import charrnn
from charrnn.data.cleaning import Cleaning
from charrnn.inference.numpy_model import NumpyNetwork
from charrnn.inference.score import Scorer

UNKNOWN_LOSS = math.log(0x110000)
MODEL = random_model()
NETWORK = NumpyNetwork(MODEL.architecture, MODEL.weights)


def plain_losses(text, context=None):
    """Compute the losses one character at a time, without batching."""
    ids, losses = MODEL.tokenizer.encode(text), []
    for t in range(len(ids) - 1):
        if t % (context or len(ids)) == 0:
            state = NETWORK.zero_state(1)
        weights = np.exp(NETWORK.step(ids[t : t + 1], state)[0].astype(np.float64))
        losses.append(-math.log(weights[ids[t + 1]] / weights.sum()))
    return losses


@given(
    chunks=st.lists(st.text("abc \n", max_size=25)),
    context=st.none() | st.integers(1, 30),
    block=st.integers(1, 20),
)
def test_streams_and_batches_match_a_plain_loop(chunks, context, block):
    scorer = Scorer(NETWORK, MODEL)
    scorer._block_size = block
    losses, score = plain_losses("".join(chunks), context), scorer.stream(chunks, context)
    assert (score.chars, score.log_prob) == (
        len(losses),
        pytest.approx(-sum(losses) or math.nan, rel=1e-4, nan_ok=True),
    )
    separately = [score.log_prob for score in scorer.separately(chunks)]
    assert separately == pytest.approx(
        [-sum(plain_losses(text)) or math.nan for text in chunks], rel=1e-4, nan_ok=True
    )


def test_evaluate_counts_unknown_characters_and_names_them(cli):
    saved(MODEL)
    result = cli("evaluate", "--data", write("t.txt", "abXc\r\nXaé"), "--json")
    loss = np.mean([*plain_losses("abc\na"), *[UNKNOWN_LOSS] * 3])
    metrics = {"loss": loss, "bits_per_char": loss / math.log(2), "perplexity": math.exp(loss)}
    assert json.loads(result.out) == pytest.approx(metrics | {"chars": 7, "unknown": 3}, rel=1e-5)
    assert "'X' 'é'" in result.err


def test_per_line_scores_each_line_on_its_own(cli):
    saved(MODEL)
    out = cli("evaluate", "--data", write("t.txt", " ab \n\nc\nbXca"), "--per_line").out
    rows = [(row["text"], row["loss"], row["unknown"]) for row in map(json.loads, out.splitlines())]
    assert rows == [
        (" ab ", pytest.approx(np.mean(plain_losses(" ab ")), rel=1e-5), 0),
        ("c", None, 0),
        ("bXca", pytest.approx(np.mean([*plain_losses("bca"), UNKNOWN_LOSS]), rel=1e-5), 1),
    ]


def test_lines_have_numbers_and_unknown_characters_raise_the_surprise(cli):
    saved(MODEL)
    text = write("t.txt", "ab cab\r\n\r\nab {{$$}}cab\r\n中文")
    rows = list(map(json.loads, cli("evaluate", "--data", text, "--per_line").out.splitlines()))
    assert [row["line"] for row in rows] == [1, 3, 4]
    assert [row["loss"] for row in rows] == [row["surprise"] for row in rows]
    assert rows[0]["surprise"] < rows[1]["surprise"] < rows[2]["surprise"]
    paragraphs = "--data", write("t.txt", "\na\nb\n\n\n\nc\n \nb"), "--records", "paragraph"
    out = cli("evaluate", *paragraphs, "--per_line").out
    assert [json.loads(row)["line"] for row in out.splitlines()] == [2, 7, 9]


@pytest.mark.parametrize("records", [None, []])
def test_lists_bytes_and_foreign_text_can_be_scored(records):
    model = charrnn.LanguageModel(random_model(records=records))
    foreign, own = model.score(["中文", "cab"])
    assert own.loss == pytest.approx(model.score("cab").loss)
    assert foreign.loss == pytest.approx(model.score("中文").loss) and foreign.loss > 9
    assert max(foreign.log_prob, own.log_prob) == own.log_prob
    with pytest.raises(charrnn.CharRNNError, match="not bytes"):
        model.score(b"cab")
    of_bytes = charrnn.LanguageModel(random_model(chars="a\xc3\xa9", cleaning=Cleaning(True)))
    assert of_bytes.score("aé".encode()) == of_bytes.score("a\xc3\xa9")


def test_a_model_of_records_scores_their_first_characters_and_ends(cli):
    model = charrnn.load(saved(random_model(chars="ab", records=["a"])))
    out = cli("evaluate", "--data", write("t.csv", "id,text\n1,b\n"), "--per_line").out
    prob = model.next_probabilities("")["b"] * model.next_probabilities("b")["<end>"]
    assert json.loads(out)["log_prob"] == pytest.approx(math.log(prob), rel=1e-4)
    whole = cli("evaluate", "--data", write("t.txt", "ab\nb\n"), "--json").out
    assert json.loads(whole)["chars"] == 5


def test_next_lists_the_most_likely_character_first(cli):
    saved(MODEL)
    probs = json.loads(cli("evaluate", "--next", "ab", "--json").out)
    assert list(probs.values()) == sorted(probs.values(), reverse=True)
    assert probs == pytest.approx(
        {c: math.exp(-plain_losses("ab" + c)[-1]) for c in "abc \n"}, rel=1e-4
    )
    assert len(cli("evaluate", "--next", "ab", "--top_k", 2).out.splitlines()) == 2


def test_nothing_to_score_is_refused(refused):
    saved(MODEL)
    assert "--data" in refused("evaluate")
    assert "t.txt" in refused("evaluate", "--data", write("t.txt", "a"))
