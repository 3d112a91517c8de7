"""Compares PyTorch with TensorFlow, on the CPU and on any GPU."""

import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from backend_jobs import CASES, results
from helpers import (
    ROOT,
    TINY,
    assert_same_weights,
    edited,
    flags,
    last_weights,
    metrics,
    stop_after,
    write,
)

from charrnn import framework
from charrnn.backends import select
from charrnn.store.model_file import read_model

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
WITHOUT_TENSORFLOW = "import sys; sys.modules['tensorflow'] = None\n"


def python(*words):
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")])}
    result = subprocess.run(
        [sys.executable, *map(str, words)], env=env, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def assert_matches_tensorflow_on_the_cpu(backend, device, atol):
    python(ROOT / "tests/backend_jobs.py", backend, device, "out.npz", *CASES)
    with np.load("out.npz") as found:
        assert_same_weights(dict(found), results("cpu", CASES), atol)


def require_gpu(backend):
    if not select.has_gpu_support(backend):
        pytest.skip(f"{backend} cannot use a GPU here")


@needs_torch
def test_twenty_steps_agree_on_the_two_back_ends():
    assert_matches_tensorflow_on_the_cpu("torch", "cpu", 1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["tensorflow", "torch"])
def test_losses_and_gradients_on_a_gpu_match_the_cpu(backend):
    require_gpu(backend)
    assert_matches_tensorflow_on_the_cpu(backend, "gpu", 2e-2)  # GPU matmuls have three digits.


@pytest.mark.parametrize(
    ("backend", "device"),
    [
        pytest.param("torch", "cpu", marks=needs_torch),
        pytest.param("torch", "gpu", marks=pytest.mark.gpu),
        pytest.param("tensorflow", "gpu", marks=pytest.mark.gpu),
    ],
)
def test_a_run_resumes_on_another_back_end_or_device_and_back(
    cli, text_file, monkeypatch, backend, device
):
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
    output = python("-c", program)
    assert (framework.BACKENDS[backend] in output, device.upper() in output) == (True, True)
    cli("train", "--resume", "--backend", "tensorflow", "--device", "cpu")
    assert metrics("save", "step") == metrics("whole", "step")
    assert_same_weights(last_weights(), last_weights("whole"), 2e-2 if device == "gpu" else 1e-3)


@needs_torch
def test_training_and_sampling_work_without_tensorflow(text_file):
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
        noisy = options | dict(dropout=0.2, weight_dropout=0.2, precision="float32")
        def stop(event):
            if isinstance(event, charrnn.events.Stepped):
                raise charrnn.StopTraining
        def loss(**more):
            return charrnn.train(**noisy | more).history[-1]["val_loss"]

        mine = dict(network="mine.py", model="coupled")
        for extra in {{}}, mine:
            assert loss(save_dir="whole", **extra) < 2.5
            loss(callbacks=[stop], **extra)
            loss(resume=True, **extra)
            assert_same_weights(last_weights(), last_weights("whole"))
        assert len(charrnn.load(network="mine.py").generate("The", 9)) == 12
        assert loss() != loss(weight_dropout=0) != loss(weight_dropout=0, dropout=0)

        assert 0 < abs(loss(precision="mixed") - loss()) < 0.1
        from charrnn.backends.torch import Devices
        fuses, Devices._should_use_fused_kernel = Devices._should_use_fused_kernel, lambda _: False
        for cell in "lstm", "gru":  # These are a GPU's operators.
            calls, real = [], getattr(torch, cell)
            def spy(inputs, state, weights, *rest):
                if torch.is_grad_enabled():
                    dropped = weights[1]
                    calls.append((dropped.dtype, dropped.requires_grad, (dropped == 0).any()))
                return real(inputs, state, weights, *rest)
            setattr(torch, cell, spy)
            assert abs(loss(model=cell, precision="mixed") - loss(model=cell)) < 0.1
            assert calls[:60] == [(torch.float16, True, True)] * 60
        Devices._should_use_fused_kernel = fuses
        from charrnn.cells.builtin import gru
        biased = charrnn.cells.cell(3, 2, initial_biases=(1, 2, 3))(lambda x, r, h: gru(x, r, h))
        from charrnn.network import Architecture
        from charrnn.network.reference import Reference as Model
        bias = Model(Architecture(biased, 1, 1, 2)).named_weights()["layer0.bias"]
        assert bias.tolist() == [[1, 2, 3], [0, 0, 0]]
        charrnn.train(data="story.txt", init_from="starter", max_steps=2, device="cpu")
    """
    assert "mixed is slower here" in python("-c", WITHOUT_TENSORFLOW + program)


def train_on_stand_in(fault, **options):
    words = flags(**TINY, data="story.txt", max_steps=10, **options)
    return python(ROOT / "tests/gpu_stand_ins.py", fault, *words)


@needs_torch
def test_a_pytorch_step_on_apples_gpu_has_one_blocking_copy_and_reads_nothing(cli, text_file):
    output = train_on_stand_in("none", device="gpu", dropout=0.1, weight_dropout=0.1)
    assert "PyTorch on a GPU (Apple's), torch.lstm kernel" in output
    transfers = json.loads(re.search(r'{"blocking.*', output)[0])
    assert transfers == {"blocking": 1, "non_blocking": 0, "waits": 0}
    assert cli("sample", "-n", 9).out


@needs_torch
def test_a_default_step_on_pytorch_s_gpu_path_has_few_operations():
    counts = json.loads(python(ROOT / "tests/gpu_operations.py").splitlines()[-1])
    assert min(counts) > 20 and sum(counts) / len(counts) <= 160


@needs_torch
def test_a_full_gpu_makes_pytorch_train_a_changed_network_on_the_cpu(text_file):
    network = edited({"self.head(x)": "self.head(ops.relu(x))"})
    output = train_on_stand_in("MPS backend out of memory", network=network)
    assert "The GPU ran out of memory" in output
    assert "PyTorch on the CPU" in output


@needs_torch
def test_only_a_whole_word_on_a_gpu_makes_an_error_a_gpu_failure():
    program = """if True:
        from charrnn.framework import start_keras
        start_keras("torch")
        from charrnn.backends.torch import failures_explained
        for text, on_gpu in ("CUDNN_X", 1), ("CUDNN_X", 0), ("ship jumps ", 1), ("HIP", 1):
            try:
                with failures_explained(None, on_gpu):
                    raise RuntimeError(text)
            except Exception as error:
                print(type(error).__name__)
    """
    assert python("-c", program).split() == ["DeviceError", *["RuntimeError"] * 2, "DeviceError"]


@needs_torch
def test_apples_gpu_gives_way_to_a_faster_cpu_even_for_an_lstm(text_file):
    output = train_on_stand_in("slow")
    assert "The CPU is faster than this GPU for the cell lstm" in output
    assert "PyTorch on the CPU" in output


@needs_torch
def test_a_step_seeds_only_its_own_device():
    program = """if True:
        from types import SimpleNamespace
        from charrnn.framework import start_keras
        start_keras("torch")
        import torch
        from charrnn.backends.torch import _seeded_generator
        gpus = torch.cuda.default_generators = [torch.Generator().manual_seed(7) for _ in range(2)]
        torch.cuda.get_rng_state = lambda index: gpus[index].get_state()
        torch.cuda.set_rng_state = lambda state, index: gpus[index].set_state(state)
        torch.cuda.manual_seed_all = lambda seed: [gpu.manual_seed(seed) for gpu in gpus]
        with _seeded_generator(1, 2, torch.device("cuda:1")):
            print([gpu.initial_seed() == 7 for gpu in gpus])
        print([gpu.initial_seed() == 7 for gpu in gpus])
    """
    assert python("-c", program).splitlines() == ["[True, False]", "[True, True]"]


@needs_torch
def test_pytorch_trains_a_weight_that_starts_transposed(text_file):
    dense = 'keras.layers.Dense(sizes.rnn_size, kernel_initializer="orthogonal")'
    added = {"self.head = ": f"self.mix = {dense}\n        self.head = "}
    network = edited(added | {"self.head(x)": "self.head(self.mix(x))"})
    options = flags(backend="torch", network=network, rnn_size=8, max_steps=2, save_every=2)
    python("-m", "charrnn", "train", "--data", text_file, *options, "--weight_decay", 0)
    first, last = (read_model(path)[0] for path in sorted(Path("save/checkpoints").glob("step*")))
    assert np.abs(last.weights["mix.kernel"] - first.weights["mix.kernel"]).max() > 1e-4
