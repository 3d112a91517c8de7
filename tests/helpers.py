"""Made-up texts and models."""

import json
import random
import signal
import zipfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from charrnn.architecture import Architecture
from charrnn.cells.builtin import BUILTIN
from charrnn.data.cache import prepare
from charrnn.data.cleaning import Cleaning
from charrnn.data.reader import Reader
from charrnn.data.splits import choose_split
from charrnn.data.tokenizer import END, LABEL, SPELL, Tokenizer, record_hash
from charrnn.data.words import WordTokenizer
from charrnn.options import DataOptions, RunConfig, TrainOptions
from charrnn.project import find_file
from charrnn.store import checkpoints
from charrnn.store.model_file import SavedModel, write_model
from charrnn.store.run_folder import RunFolder
from charrnn.training.config import resolve_config
from charrnn.training.inputs import Environment

ROOT = Path(__file__).parent.parent
CELLS = list(BUILTIN)
TINY = {"rnn_size": 16, "batch_size": 10, "seq_length": 10, "seed": 1}
NO_NOISE = SimpleNamespace(normal=lambda size: np.zeros(size))  # in place of a random generator

LEAKY = """from charrnn.cells import cell, tanh

@cell(gates=1)
def leaky(x, r, h):
    return 0.7 * h + 0.3 * tanh(x[0] + r[0])
"""
HEAD, LAST_LAYER = "self.head(x)", "        self.head = Head"
EDITS = {
    "relu": {HEAD: "self.head(ops.relu(x))"},
    "scaled embedding and logits": {
        HEAD: "self.head(x) / 2",
        "self.embedding(ids)": "self.embedding(ids) * 2",
    },
    "norm and dropout": {
        LAST_LAYER: "        self.norm = keras.layers.LayerNormalization()\n"
        f"        self.drop = keras.layers.Dropout(0.2)\n{LAST_LAYER}",
        HEAD: "self.head(self.drop(self.norm(x)))",
    },
}


def flags(**options):
    return [word for name, value in options.items() for word in (f"--{name}", str(value))]


def story(length, seed=0):
    rng = random.Random(seed)
    animals, verbs = ["cat", "dog", "owl", "fox"], ["sees", "likes", "follows"]
    lines = (
        f"The {rng.choice(animals)} {rng.choice(verbs)} the {rng.choice(animals)}.\n"
        for _ in range(length // 20 + 1)
    )
    return "".join(lines)[:length]


def noisy_words(length):
    """Its words' lengths can be learnt, but its letters only by heart, so a network overfits."""
    rng = random.Random(0)
    return "".join(rng.choice("abcdefgh") + rng.choice("ijklmnop") + " " for _ in range(length))[
        :length
    ]


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def corpus_of(*names, **options):
    return prepare(DataOptions.of({"data": names, **options}))


def splits_of(corpus, **options):
    return choose_split(corpus, DataOptions.of(options)).streams(corpus)


def text_of(*names, **options):
    corpus = corpus_of(*names, **options)
    return corpus.tokenizer.decode(corpus.ids)


def records_of(*names, **options):
    *records, rest = text_of(*names, **options).split(END)
    assert rest == ""
    return records


def labelled_records(path, **options):
    with Reader([Path(path)], DataOptions.of({"data": [path], **options})) as reader:
        return [(record.label, record.text) for record in reader.records()]


def resolve(hardware=None, **flags):
    """The `RunInputs` that a run with these flags would get, without starting Keras or a run."""
    typed = TrainOptions.validated(flags)
    start_devices = (lambda options, *_: (options, hardware)) if hardware else None
    files = find_file("model.py", typed.get("network")), find_file("utils.py")
    return resolve_config(typed, Environment(*files, start_devices=start_devices))


def edited(changes, name="mine/model.py", original="model.py"):
    """Write a copy of a top-level file, in which each key is replaced by its value."""
    source = (ROOT / original).read_text("utf-8")
    for old, new in changes.items():
        assert source.count(old) == 1
        source = source.replace(old, new)
    return write(name, source)


def zipped(name, members):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    return name


def random_model(cell="lstm", chars="abc \n", *, size=12, skips=True, records=None, **fields):
    """With `records`, a model of records that was trained on just those."""
    tokenizer = Tokenizer(chars) if records is None else Tokenizer([*chars, END], records=True)
    sizes = Architecture(BUILTIN.get(cell, cell), size, 2, len(tokenizer), skips)
    rng = np.random.default_rng(0)
    weights = {
        name: rng.normal(0, 0.6, shape).astype(np.float32)
        for name, shape in sizes.weight_shapes().items()
    }
    if records is not None:
        hashes = np.unique(np.array(list(map(record_hash, records)), np.uint64))
        fields |= {"record_hashes": hashes, "longest_record": 10}
    return SavedModel(sizes, weights, tokenizer, **{"cleaning": Cleaning()} | fields)


def classic_model(*arguments, **fields):
    """By default it samples plainly, and for exactly -n characters."""
    return random_model(*arguments, settings={"preset": "classic"}, **fields)


def word_model():
    spelt = [SPELL + char for char in "The cat"]
    tokenizer = WordTokenizer(["The", " cat", " a", "a", ",", "\n", *spelt])
    return replace(random_model(chars=map(chr, range(len(tokenizer)))), tokenizer=tokenizer)


def labelled_model():
    return random_model(chars=["a", "b", f"{LABEL}one", f"{LABEL}<i>two"], records=[])


def saved(model, folder="save"):
    Path(folder).mkdir(exist_ok=True)
    write_model(Path(folder, "model.safetensors"), model)
    return folder


def last_weights(folder="save"):
    return checkpoints.load_newest(Path(folder, "checkpoints"))[0].weights


def assert_same_weights(actual, expected, atol=0):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=0, atol=atol, err_msg=name)


def metrics(folder="save", *names):
    rows = RunFolder(folder).metrics.read()
    names = names or ("step", "epoch", "train_loss", "val_loss", "learning_rate")
    return [{name: row.get(name) for name in names} for row in rows]


def record(folder="save"):
    return json.loads(Path(folder, "run.json").read_text())


def contents(folder):
    """Every visible file's bytes."""
    files = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def before_step(monkeypatch, step, act):
    """Call `act(trainer)` once, just before the step that follows `step` finished ones."""
    from charrnn.backends.tensorflow import Trainer

    real, pending = Trainer.step, [step]

    def step_with_act(trainer, x, y, keep_state, number, learning_rate):
        if [number] == pending:
            pending.clear()
            act(trainer)
        return real(trainer, x, y, keep_state, number, learning_rate)

    monkeypatch.setattr(Trainer, "step", step_with_act)


def stop_after(monkeypatch, step):
    """Ctrl-C, once, during that step."""
    before_step(monkeypatch, step - 1, lambda _: signal.raise_signal(signal.SIGINT))


def trainer_for(saved_model, devices=None, **options):
    """With that model's weights, and in float32 on every CPU."""
    from charrnn.backends.cluster import Cluster
    from charrnn.backends.tensorflow import Devices, Trainer
    from charrnn.network.reference import Reference as Model

    options, sizes = RunConfig(**{"precision": "float32"} | options), saved_model.architecture
    devices = devices or Devices(options, sizes.cell, Cluster())
    trainer = Trainer(options, devices.build_model(Model, sizes, options), devices)
    trainer.set_weights(saved_model.weights)
    return trainer


def wait_for_step(process, step):
    for line in process.stdout:
        done, slash, _ = line.partition(b"/")
        if slash and int(done) >= step:
            return
    raise AssertionError(process.stderr.read().decode())
