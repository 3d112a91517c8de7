import json
import math
import random
import re

import pytest
from helpers import TINY, corpus_of, flags, labelled_model, saved, write

import charrnn
from charrnn import LanguageModel


def table(count):
    rng = random.Random(count)
    kinds = rng.choices([("Low", "abc"), ("High", "xyz")], k=count)
    rows = (f"{''.join(rng.choices(chars, k=4))},{label}\n" for label, chars in kinds)
    return "name,kind\n" + "".join(rows)


def labelled_records(*names, **options):
    corpus = corpus_of(*names, **options)
    text = "".join(corpus.tokenizer.names[index] for index in corpus.ids)
    return re.findall("<label (.*?)>(.*?)<end>", text)


def test_one_model_generates_and_classifies_each_label(cli, refused):
    data = "--data", write("t.csv", table(400)), "--label_field", "kind"
    assert "2 labels" in cli("train", *data, *flags(**TINY, max_steps=200)).err
    low = cli("sample", "--label", "low", "--num_samples", 9, "--top_k", 3, "--allow_copies").out
    assert re.fullmatch("([abc]{4}\n){9}", low)
    primed = json.loads(cli("sample", "--prime", "xy", "--json").out)
    assert primed["label"] == "High"
    assert "'High' 'Low'" in refused("sample", "--label", "Middle")

    test = "evaluate", "--data", write("u.csv", table(30) + "abab,High\nabab,Odd\n"), *data[2:]
    result = cli(*test, "--per_line")
    rows = list(map(json.loads, result.out.splitlines()))
    assert [row["label"] == row["given_label"] for row in rows] == [True] * 30 + [False] * 2
    assert (rows[0]["line"], rows[0]["chars"]) == (2, 5)
    assert "accuracy 0.9375" in result.err
    assert json.loads(cli(*test, "--json").out)["accuracy"] == 30 / 32

    cli(
        "train",
        "--init_from",
        "save",
        "--data",
        write("n.txt", "ab\nxy\n" * 99),
        "--records",
        "line",
        "--max_steps",
        1,
    )
    assert charrnn.load().labels == ()


def test_labels_are_weighted_by_bayes_rule():
    saved_model = labelled_model()
    model, network = LanguageModel(saved_model), LanguageModel(saved_model)._network
    ids = saved_model.tokenizer.ids
    logits = network.step(saved_model.tokenizer.encode("\ud800"), network.zero_state(1))[0]
    joint, priors = {}, {name: math.exp(logits[ids[f"\ud802{name}"]]) for name in model.labels}
    for label in model.labels:
        prior = priors[label] / sum(priors.values())
        steps = ("", "a"), ("a", "b"), ("ab", "<end>")
        joint[label] = prior * math.prod(model.next_probabilities(t, label)[c] for t, c in steps)
    score, total = model.score("ab"), sum(joint.values())
    assert score.log_prob == pytest.approx(math.log(total), rel=1e-4)
    assert score.labels == pytest.approx({n: p / total for n, p in joint.items()}, rel=1e-3)
    assert not any("label" in text for text in model.generate(num_samples=50, temperature=9))


def test_labels_come_from_a_field_a_file_or_a_folder():
    wanted = [("Cats", "a"), ("dogs", "b"), ("Cats", "c")]
    write("t.csv", "A title\n\nKind;Text;id\nCats;a;1\ndogs;b;2\n;x;3\n CATS ;c;4\n")
    assert labelled_records("t.csv", label_field="kind") == wanted
    write("t.jsonl", "\n".join(json.dumps({"k": {"kind": k}, "t": t}) for k, t in wanted))
    assert labelled_records("t.jsonl", label_field="kind") == wanted
    write("pets/Cats/Cats.v2.txt", "a\nc")
    write("pets/dogs/b.txt", "b")
    assert labelled_records("pets", label_by="folder", records="line") == sorted(wanted)
    assert dict(labelled_records("pets", label_by="file", records="line")).keys() == {
        "Cats.v2",
        "b",
    }


def test_a_label_is_not_counted_as_a_character():
    write("t.csv", "text,kind\nab,x\nab,y\nab,x\ncde,z\n")
    options = {"label_field": "kind", "dedupe": True, "max_vocab": 3, "val_frac": 0}
    corpus = charrnn.prepare(data="t.csv", **options)
    assert corpus.size == corpus.splits["train"] == (7, 3)
    assert list(corpus.counts) == ["<end>", "a", "<unk>", "<label x>", "<label y>", "<label z>"]
    write("t.csv", "text,kind\nab,x\nab,y\nab,x\ncde,other\n")
    assert charrnn.prepare(data="t.csv", **options).sha256 != corpus.sha256


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("prepare --data t.csv --label_field sort", "'text' (a), 'kind' (0)"),
        ("prepare --data t.csv --label_field kind", "2,000 labels"),
        ("prepare --data t.txt --label_by file --records none", "--records"),
        ("prepare --data t.txt --label_field kind --records line", "no field 'kind'"),
        ("prepare --data t.txt --label_by file --records line --hdf5 t.h5", "labels"),
        ("evaluate --data t.txt --context 5", "--context"),
    ],
)
def test_labels_that_cannot_work_are_refused(refused, words, message):
    write("t.csv", "text,kind\n" + "".join(f"a,{count}\n" for count in range(2001)))
    write("t.txt", "ab\nb")
    saved(labelled_model())
    assert message in refused(*words.split())
