import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import CELLS, random_model, saved, write

from charrnn.inference.numpy_model import NumpyNetwork


@pytest.mark.parametrize("skips", [False, True])
@pytest.mark.parametrize("cell", CELLS)
def test_onnxruntime_gives_the_same_logits_for_any_input_shape(cli, cell, skips):
    model = random_model(cell, "aé\n", skips=skips, records=[])
    cli("export", "--save_dir", saved(model), "--format", "onnx", "--output", "m.onnx")
    onnx.checker.check_model("m.onnx", full_check=True)
    operator = cell.upper() if cell in ("lstm", "gru", "rnn") else "Scan"
    assert [node.op_type for node in onnx.load("m.onnx").graph.node].count(operator) == 2
    session = onnxruntime.InferenceSession("m.onnx")
    vocabulary = json.loads(session.get_modelmeta().custom_metadata_map["vocabulary"])
    assert vocabulary == ["a", "é", "\n", "<end>"]
    assert json.loads(Path("m.vocab.json").read_text())["vocabulary"] == vocabulary

    network, rng = NumpyNetwork(model.architecture, model.weights), np.random.default_rng(0)
    for batch, length in [(1, 1), (3, 7)]:
        ids = rng.integers(4, size=(batch, length))
        state = rng.uniform(-1, 1, model.architecture.state_shape(batch)).astype(np.float32)
        logits, next_state = session.run(["logits", "next_state"], {"ids": ids, "state": state})
        np.testing.assert_allclose(logits, network.forward(ids, state), atol=1e-4)
        np.testing.assert_allclose(next_state, state, atol=1e-4)


def test_the_vocabulary_replaces_only_an_earlier_one(cli, refused):
    saved(random_model())
    for _ in range(2):
        cli("export", "--output", "m.onnx")
    write("other.vocab.json", "{}")
    assert "other.vocab.json" in refused("export", "--output", "other.onnx")
    assert (Path("other.vocab.json").read_text(), Path("other.onnx").exists()) == ("{}", False)
