"""A stored file with any one value changed either loads rightly or gets a message."""

import copy
import json
import math
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import safetensors.numpy
from helpers import ROOT, TINY, assert_same_weights, last_weights, write
from hypothesis import given, settings
from hypothesis import strategies as st

import charrnn
from charrnn import CharRNNError
from charrnn.store import checkpoints, model_file

ODD_VALUES = [None, True, -1, 0, 10**30, 0.5, math.nan, math.inf, "", "(", "../x", "Ω", "\ud900"]
ODD_VALUES += ["\0", [], ["("], [[1]], {}, {"a": 1}, ...]  # The last one deletes the value.
TENSOR_CHANGES = {
    "deleted": None,
    "float64": lambda tensor: tensor.astype(np.float64),
    "int8": lambda tensor: np.ones(tensor.shape, np.int8),
    "shorter": lambda tensor: tensor.ravel()[1:],
    "nested": lambda tensor: tensor[None],
    "nan": lambda tensor: np.full(tensor.shape, np.nan, np.float32),
}


def paths_in(value, path=()):
    """Only the first two items of a list are used, since the others are alike."""
    items = value.items() if isinstance(value, dict) else ()
    for key, inner in enumerate(value[:2]) if isinstance(value, list) else items:
        yield (*path, key)
        yield from paths_in(inner, (*path, key))


def set_at(values, path, value):
    for key in path[:-1]:
        values = values[key]
    if value is ...:
        del values[path[-1]]
    else:
        values[path[-1]] = copy.deepcopy(value)


def read_parts(path):
    with safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["charrnn"]), safetensors.numpy.load_file(path)


def write_parts(path, header, tensors):
    """The checksum is right, as it would be in a file that a program has edited."""
    text, tensors = json.dumps(header), {name: np.array(t) for name, t in tensors.items()}
    metadata = {"charrnn": text, "crc32": model_file._checksum(text, tensors)}
    safetensors.numpy.save_file(tensors, path, metadata)
    return path


def mutate(path, data):
    header, tensors = read_parts(path)
    if data.draw(st.integers(0, 3)):
        where = data.draw(st.sampled_from(list(paths_in(header))))
        set_at(header, where, data.draw(st.sampled_from(ODD_VALUES)))
    else:
        name = data.draw(st.sampled_from(sorted(tensors)))
        change, tensor = (
            TENSOR_CHANGES[data.draw(st.sampled_from(list(TENSOR_CHANGES)))],
            tensors.pop(name),
        )
        tensors |= {name: change(tensor)} if change else {}
    return write_parts(path, header, tensors)


def refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


@pytest.mark.parametrize("version", ["format_2", "format_3"])
@settings(max_examples=250)
@given(data=st.data())
def test_a_mutated_model_works_or_is_refused(version, data):
    path = mutate(shutil.copy(ROOT / "tests" / version / "run/model.safetensors", "m"), data)
    try:
        model = charrnn.load(path)
        assert isinstance(model.generate("The", 5, particles=1, seed=1).encode(), bytes)
        assert math.isfinite(model.score("The cat").loss)
        for name in "m.html", "m.onnx":
            model.export(name)
    except CharRNNError:
        return
    onnxruntime.InferenceSession("m.onnx")
    stored = Path("m.html").read_text("utf-8").partition('type="application/json">')[2]
    json.loads(stored.partition("</script>")[0], parse_constant=refuse_constant)


@pytest.mark.parametrize(
    ("header", "tensors", "message"),
    [
        ({("cleaning", "remove"): ["("]}, {}, "not a regular expression"),
        ({("cleaning", "remove"): ["(a|aa)+$"]}, {}, "timed out"),
        ({("cleaning", "raw_bytes"): True, ("vocabulary", 0): "Ω"}, {}, "a wider character"),
        ({("val_loss",): math.nan}, {}, "val_loss"),
        ({("settings", "dropout"): math.nan}, {}, "damaged"),
        ({}, {"record_hashes": TENSOR_CHANGES["nested"]}, "record_hashes"),
        ({}, {"record_hashes": TENSOR_CHANGES["float64"]}, "record_hashes"),
        ({}, {"head.bias": TENSOR_CHANGES["int8"]}, "head.bias"),
    ],
)
def test_each_value_of_a_model_is_checked(refused, monkeypatch, header, tensors, message):
    monkeypatch.setattr("charrnn.strings.MAX_MATCH_SECONDS", (0.1, 0))
    values, arrays = read_parts(ROOT / "tests/format_2/run/model.safetensors")
    for path, value in header.items():
        set_at(values, path, value)
    write_parts(
        "m", values, arrays | {name: change(arrays[name]) for name, change in tensors.items()}
    )
    assert message in refused("sample", "--save_dir", "m", "--prime", "a" * 99 + "!")


@pytest.fixture
def run(text_file):
    """A finished run of two steps in `first`, and the same run extended to three in `whole`."""
    options = TINY | {"num_layers": 1, "save_every": 1, "verbose": False}
    options |= {"schedule": "constant", "muon_interval": 16}  # It then keeps every kind of tensor.
    charrnn.train(data=text_file, save_dir="first", max_steps=2, **options)
    shutil.copytree("first", "whole")
    extend("whole")


def extend(folder="save"):
    charrnn.train(resume=True, save_dir=folder, max_steps=3, verbose=False)


def fresh_copy():
    shutil.rmtree("save", ignore_errors=True)
    return max(checkpoints.by_step(shutil.copytree("first", Path("save")) / "checkpoints").values())


@settings(max_examples=25)
@given(data=st.data())
def test_a_mutated_checkpoint_resumes_or_is_refused(run, data):
    path = fresh_copy()
    for older in set(path.parent.iterdir()) - {path}:
        older.unlink()
    mutate(path, data)
    try:
        extend()
    except CharRNNError:
        return
    assert_same_weights(last_weights(), last_weights("whole"), 0.1)


@settings(max_examples=25)
@given(data=st.data())
def test_a_mutated_record_resumes_or_is_refused(run, data):
    fresh_copy()
    values = json.loads(Path("save/run.json").read_text())
    where = data.draw(st.sampled_from([path for path in paths_in(values) if "log_dir" not in path]))
    set_at(values, where, data.draw(st.sampled_from(ODD_VALUES)))
    write("save/run.json", json.dumps(values))
    try:
        charrnn.load("save").generate("The", 5)
        charrnn.runs("save")
        extend()
    except CharRNNError:
        return
    assert_same_weights(last_weights(), last_weights("whole"), 0.1)


def test_a_checkpoint_with_a_wrong_tensor_gives_way_to_an_older_one(run, caplog):
    for name, change in ("state", "nested"), ("optimizer.embedding.momentum", "deleted"):
        header, tensors = read_parts(path := fresh_copy())
        tensor, change = tensors.pop(name), TENSOR_CHANGES[change]
        write_parts(path, header, tensors | ({name: change(tensor)} if change else {}))
        assert checkpoints.load_newest(path.parent)[0].step == 1
        assert f"the tensor {name} is" in caplog.text


def test_a_checkpoint_of_another_text_is_refused(run, refused):
    header, tensors = read_parts(path := fresh_copy())
    header["vocabulary"][0] = "Ω"
    write_parts(path, header, tensors)
    assert "another text or vocabulary" in refused("train", "--resume", "--max_steps", 3)
