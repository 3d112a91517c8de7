"""PyTorch beside TensorFlow, on the processor and on any GPU."""

import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from backend_jobs import CASES, results
from helpers import ROOT, TINY, assert_same_weights, flags, last_weights, metrics, stop_after, write

from charrnn import CharRNNError, framework
from charrnn.devices import choosing
from charrnn.devices.cards import Card, find_card
from charrnn.devices.cluster import Cluster
from charrnn.options import TrainOptions

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
WITHOUT_TENSORFLOW = "import sys; sys.modules['tensorflow'] = None\n"


def python(*words):
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")])}
    result = subprocess.run(
        [sys.executable, *map(str, words)], env=env, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def assert_as_tensorflow_on_the_cpu(backend, device, atol):
    python(ROOT / "tests/backend_jobs.py", backend, device, "out.npz", *CASES)
    with np.load("out.npz") as found:
        assert_same_weights(dict(found), results("cpu", CASES), atol)


def require_gpu(backend):
    if not (find_card() and find_spec(backend) and choosing.reaches_gpu(backend)):
        pytest.skip(f"{backend} reaches no GPU here")


@needs_torch
def test_twenty_steps_agree_on_the_two_back_ends():
    assert_as_tensorflow_on_the_cpu("torch", "cpu", 1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["tensorflow", "torch"])
def test_losses_and_gradients_on_a_gpu_are_the_processor_s(backend):
    require_gpu(backend)
    assert_as_tensorflow_on_the_cpu(backend, "gpu", 2e-2)  # a card's products have three digits


@pytest.mark.parametrize(
    ("backend", "device"),
    [
        pytest.param("torch", "cpu", marks=needs_torch),
        pytest.param("torch", "gpu", marks=pytest.mark.gpu),
        pytest.param("tensorflow", "gpu", marks=pytest.mark.gpu),
    ],
)
def test_a_run_moves_there_and_back(cli, text_file, monkeypatch, backend, device):
    if device == "gpu":
        require_gpu(backend)
    options = TINY | {"data": text_file, "device": "cpu", "dropout": 0, "weight_dropout": 0}
    words = "train", *flags(**options, max_steps=30, learning_rate=0.003)
    cli(*words, "--save_dir", "whole")
    stop_after(monkeypatch, 10)
    cli(*words, status=130)
    program = f"""if True:
        import charrnn
        def stop(event):
            if isinstance(event, charrnn.events.Started):
                print(event.device)
            if isinstance(event, charrnn.events.Stepped):
                raise charrnn.StopTraining
        charrnn.train(resume=True, backend={backend!r}, device={device!r}, callbacks=[stop])
    """
    said = python("-c", program)
    assert (framework.BACKENDS[backend] in said, device.upper() in said) == (True, True)
    cli("train", "--resume", "--backend", "tensorflow", "--device", "cpu")
    assert metrics("save", "step") == metrics("whole", "step")
    assert_same_weights(last_weights(), last_weights("whole"), 2e-2 if device == "gpu" else 1e-3)


@needs_torch
def test_all_of_it_works_without_tensorflow(text_file):
    source = (
        (ROOT / "model.py").read_text("utf-8").replace("self.head(x)", "self.head(self.more(x))")
    )
    layers = "keras.layers.LayerNormalization(), keras.layers.Dropout(0.1)"
    more = f"self.more = keras.Sequential([{layers}])"
    write("mine.py", source.replace("        self.head =", f"        {more}\n        self.head ="))
    program = f"""if True:
        import charrnn, numpy as np, torch
        from helpers import assert_same_weights, last_weights
        options = {TINY} | dict(data="story.txt", max_steps=30, device="cpu", verbose=False)
        noisy = options | dict(dropout=0.2, weight_dropout=0.2)
        def stop(event):
            if isinstance(event, charrnn.events.Stepped):
                raise charrnn.StopTraining
        def loss(**more):
            return charrnn.train(**noisy | more).history[-1]["val_loss"]

        mine = dict(network="mine.py", model="coupled")
        for each in {{}}, mine:
            assert loss(save_dir="whole", **each) < 2.5
            loss(callbacks=[stop], **each)
            loss(resume=True, **each)
            assert_same_weights(last_weights(), last_weights("whole"))
        assert len(charrnn.load(network="mine.py").generate("The", 9)) == 12
        assert loss() != loss(weight_dropout=0) != loss(weight_dropout=0, dropout=0)

        for cell in "lstm", "gru":
            calls, real = [], getattr(torch, cell)
            def spy(inputs, state, weights, *rest):
                if torch.is_grad_enabled():
                    dropped = weights[1]
                    calls.append((dropped.dtype, dropped.requires_grad, (dropped == 0).any()))
                return real(inputs, state, weights, *rest)
            setattr(torch, cell, spy)
            assert abs(loss(model=cell, precision="mixed") - loss(model=cell)) < 0.1
            assert calls == [(torch.float16, True, True)] * 60
        charrnn.train(data="story.txt", init_from="starter", max_steps=2, device="cpu")
    """
    assert "several times slower" in python("-c", WITHOUT_TENSORFLOW + program)


def test_with_neither_it_samples_and_says_how_to_train():
    absent = (
        "import sys; sys.modules.update(dict.fromkeys('tensorflow torch keras llvmlite'.split()))\n"
    )
    program = """if True:
        from charrnn.cli.main import main
        assert main("sample --save_dir starter --num_samples 60 -n 100".split()) == 0
        assert main(["train"]) == 2
    """
    assert 'neither is installed. Try pip install -e ".[torch]"' in python("-c", absent + program)


@pytest.mark.parametrize(
    ("options", "card", "reach", "expected"),
    [
        ({}, None, [], "tensorflow"),
        ({}, Card("a"), ["torch"], "torch"),
        ({"device": "gpu"}, Card("a"), ["torch"], "torch"),
        ({}, Card("a"), ["torch", "tensorflow"], "tensorflow"),
        ({}, Card("a"), [], "tensorflow"),
        ({"device": "cpu"}, Card("a"), ["torch"], "tensorflow"),
        ({"device": "gpu:0,1"}, Card("a"), ["torch"], "tensorflow"),
        ({"backend": "tensorflow"}, Card("a"), ["torch"], "tensorflow"),
    ],
)
def test_which_back_end_is_chosen(monkeypatch, options, card, reach, expected):
    monkeypatch.setattr(framework, "started", lambda: None)
    monkeypatch.setattr(framework, "is_installed", lambda _: True)
    monkeypatch.setattr(choosing, "find_card", lambda: card)
    monkeypatch.setattr(choosing, "reaches_gpu", reach.__contains__)
    assert choosing.choose_backend(TrainOptions.of(options), Cluster()) == expected


def test_several_devices_stay_with_tensorflow():
    with pytest.raises(CharRNNError, match="Several devices"):
        choosing.choose_backend(TrainOptions(backend="torch", device="gpu:0,1"), Cluster())
