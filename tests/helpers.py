"""Made-up texts and models."""

import json
import random
import signal
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from charrnn.architecture import Architecture
from charrnn.cells.builtin import BUILTIN
from charrnn.corpus.cache import prepare
from charrnn.corpus.cleaning import Cleaning
from charrnn.corpus.splitting import choose_split
from charrnn.corpus.tokenizer import END, LABEL, SPELL, Tokenizer, record_hash
from charrnn.corpus.word_tokenizer import WordTokenizer
from charrnn.edits.network_file import NetworkFile
from charrnn.options import DataOptions, TrainOptions
from charrnn.options.data import DATA_VERSION
from charrnn.store import checkpoints
from charrnn.store.model_file import write_model
from charrnn.store.run_folder import RunFolder
from charrnn.store.saved_model import SavedModel

ROOT = Path(__file__).parent.parent
CELLS = list(BUILTIN)
TINY = {"rnn_size": 16, "batch_size": 10, "seq_length": 10, "seed": 1}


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


def corpus_of(*names, data_version=DATA_VERSION, **options):
    return prepare(DataOptions.of({"data": names, **options}).replace(data_version=data_version))


def splits_of(corpus, **options):
    return choose_split(corpus, DataOptions.of(options)).streams(corpus)


def text_of(*names, **options):
    corpus = corpus_of(*names, **options)
    return corpus.tokenizer.decode(corpus.ids)


def records_of(*names, **options):
    *records, rest = text_of(*names, **options).split(END)
    assert rest == ""
    return records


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
    from charrnn.training.step import Trainer

    real, pending = Trainer.step, [step]

    def step_with_act(trainer, batch, number, rate):
        if [number] == pending:
            pending.clear()
            act(trainer)
        return real(trainer, batch, number, rate)

    monkeypatch.setattr(Trainer, "step", step_with_act)


def stop_after(monkeypatch, step):
    """Ctrl-C, once, during that step."""
    before_step(monkeypatch, step - 1, lambda _: signal.raise_signal(signal.SIGINT))


def trainer_for(saved_model, devices=None, **options):
    """With that model's weights."""
    from charrnn.devices.cluster import Cluster
    from charrnn.devices.on_tensorflow.placement import Devices
    from charrnn.training.step import Trainer

    options, sizes = TrainOptions(**options), saved_model.architecture
    devices = devices or Devices(options, sizes.cell, Cluster())
    trainer = Trainer(options, sizes, NetworkFile(), devices)
    trainer.set_weights(saved_model.weights)
    return trainer


def wait_for_step(process, step):
    for line in process.stdout:
        done, slash, _ = line.partition(b"/")
        if slash and int(done) >= step:
            return
    raise AssertionError(process.stderr.read().decode())
