"""Tests the parts of GPU training that can run without a GPU, and the trainer's interface."""

import logging
import sys
from types import SimpleNamespace

import loky
import numpy as np
import pytest
import tensorflow as tf
from helpers import TINY, flags, metrics, random_model, trainer_for

import charrnn
from charrnn.backends import base, select
from charrnn.backends.base import Batch
from charrnn.backends.cluster import Cluster
from charrnn.backends.tensorflow import Devices, Trainer
from charrnn.cells.builtin import lstm
from charrnn.network.model import Model
from charrnn.options import TrainOptions

pytestmark = pytest.mark.skipif(
    bool(tf.config.list_physical_devices("GPU")), reason="these tests simulate a GPU"
)

EVERY_REGULARIZER = {
    "dropout": 0.1,
    "weight_dropout": 0.1,
    "input_keep_prob": 0.9,
    "output_keep_prob": 0.9,
}


IDS = np.arange(12, dtype=np.int32).reshape(4, 3) % 5
BATCH = Batch(IDS, IDS, np.ones(4, np.float32))


@pytest.mark.parametrize("cell", ["lstm", "gru"])
@pytest.mark.parametrize(
    "options", [{}, EVERY_REGULARIZER, EVERY_REGULARIZER | {"precision": "mixed"}], ids=len
)
def test_the_traced_gpu_step_is_cudnn_with_no_xla_and_no_python(monkeypatch, cell, options):
    # This is the only check that Keras makes before it builds cuDNN's operations.
    keras_rnn = sys.modules["keras.src.backend.tensorflow.rnn"]
    monkeypatch.setattr(keras_rnn, "_is_gpu_available", lambda: not tf.executing_eagerly())
    trainer = trainer_for(random_model(cell), kernel="keras", **options)
    scalars = np.array(0), np.array(0.01, np.float32)
    traced = trainer.traced_step.get_concrete_function(BATCH, trainer.model.zero_state(4), *scalars)
    graph = traced.graph.as_graph_def()
    functions = [traced.function_def, *graph.library.function]
    nodes = [node for function in functions for node in function.node_def]
    operations = [node.op for node in nodes]

    assert operations.count("CudnnRNNV3") == operations.count("CudnnRNNBackpropV3") == 2
    assert not [name for name in operations if "PyFunc" in name or "While" in name]
    assert not any(item.attr["_XlaMustCompile"].b for item in [*functions, *nodes])
    dtype = tf.float16 if "precision" in options else tf.float32
    assert {node.attr["T"].type for node in nodes if "Cudnn" in node.op} == {dtype.as_datatype_enum}
    if options:  # cuDNN must get the masked matrix, not the variable.
        for operation in traced.graph.get_operations():
            if operation.type == "CudnnRNNV3":
                assert "StatelessRandomUniformV2" in ancestors(operation.inputs[3].op)


def ancestors(operation):
    return {operation.type}.union(*(ancestors(tensor.op) for tensor in operation.inputs))


def test_mixed_precision_skips_a_step_that_overflows():
    trainer = trainer_for(random_model(), precision="mixed", batch_size=4)
    before = trainer.model.head.get_weights()[0]
    for scale, moves in [(2.0**40, False), (2.0**10, True)]:
        trainer.loss_scale.assign(scale)
        trainer.step(*BATCH, 0, 0.01)
        assert (trainer.model.head.get_weights()[0] != before).any() == moves
        assert (float(trainer.loss_scale.numpy()) > scale) == moves


def test_mixed_precision_trains_like_float32(text_file):
    options = TINY | {"data": text_file, "num_layers": 1, "max_steps": 30, "weight_dropout": 0.1}
    for precision in ("mixed", "float32"):
        charrnn.train(precision=precision, save_dir=precision, **options)
    half, full = ([row["train_loss"] for row in metrics(name)] for name in ("mixed", "float32"))
    assert half != full
    assert half == pytest.approx(full, abs=0.05)


def test_asking_for_a_gpu_without_one_is_an_error(refused, text_file):
    assert "[cuda]" in refused("train", "--data", text_file, "--device", "gpu")


@pytest.mark.parametrize(
    ("system", "answer", "advice"),
    [
        ("linux", "Example 4090, 8.9", '".[cuda]"\n'),
        ("linux", "Example 1080, 6.1", '".[cuda]" "nvidia-cudnn-cu12<9.11"'),
        ("linux", "Example 5090, 12.0", "--torch-backend=auto"),
        ("win32", "Example 1080, 6.1", "--torch-backend=cu126"),
    ],
)
def test_an_unusable_gpu_is_named_with_what_to_install(monkeypatch, caplog, system, answer, advice):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(select, "sys", SimpleNamespace(platform=system))
    monkeypatch.setattr(select.shutil, "which", lambda name: name)
    with monkeypatch.context() as patch:
        patch.setattr(select.subprocess, "run", lambda *_, **__: SimpleNamespace(stdout=answer))
        gpu = select.find_gpu.__wrapped__()
    for module in select, base:
        monkeypatch.setattr(module, "find_gpu", lambda: gpu)
    with caplog.at_level(logging.WARNING):
        assert not Devices(TrainOptions(), lstm, Cluster()).on_gpu
    assert (answer[:12] in caplog.text, advice in caplog.text) == (True, True)


def test_a_gpu_that_is_not_there_is_refused():
    devices = Devices(TrainOptions(), lstm, Cluster())
    devices._kind, devices._indices = "gpu", [2]
    assert devices._should_use_gpus(3)
    with pytest.raises(charrnn.CharRNNError, match="no GPU 2"):
        devices._should_use_gpus(2)


@pytest.mark.parametrize("device", ["auto", "gpu"])
def test_a_gpu_that_fails_reports_the_cause_and_auto_uses_the_cpu(
    cli, text_file, monkeypatch, device
):
    cause = (
        'Graph execution error:\n\nDetected at node x\n  File "a.py"\n\n{{function_node y}} No DNN'
    )
    real_step = Trainer.step

    def pretend(options, *rest):
        devices = Devices(options.replace(device="cpu"), *rest)
        devices.on_gpu = options.device != "cpu"
        return devices

    def step(trainer, *rest):
        if trainer.devices.on_gpu:
            raise tf.errors.InternalError(None, None, cause)
        return real_step(trainer, *rest)

    monkeypatch.setattr("charrnn.backends.devices.Devices", pretend)
    monkeypatch.setattr(Trainer, "step", step)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: ["a GPU"])
    words = flags(**TINY, data=text_file, device=device, max_steps=2)
    output = cli("train", *words, status=0 if device == "auto" else 2).err
    assert "The GPU failed: No DNN\nTry a smaller --batch_size, or --device cpu." in output
    assert ("Finished 2 steps" in output) == (device == "auto")


def test_a_container_quota_limits_the_threads(monkeypatch):
    monkeypatch.setattr(loky.backend.context, "_cpu_count_cgroup", lambda _: 1)
    assert Devices(TrainOptions(), lstm, Cluster()).threads == 1


def test_running_out_of_memory_names_the_flags(refused, text_file, monkeypatch):
    def exhausted(*_):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM")

    monkeypatch.setattr(Trainer, "__init__", exhausted)
    assert "--batch_size" in refused("train", "--data", text_file, *flags(**TINY))


def test_a_step_takes_int32_and_int64_ids_without_tracing_again():
    trainer = trainer_for(random_model(), batch_size=4)
    reset = np.zeros(4, np.float32)
    first, second = (trainer.step(ids, ids, reset, 0, 0.0) for ids in (IDS, IDS.astype(np.int64)))
    assert float(first.loss) == float(second.loss)
    assert trainer.traced_step.experimental_get_tracing_count() == 1


def test_only_another_model_class_stores_generators_and_restoring_does_not_need_them():
    class Subclass(Model):
        pass

    saved = random_model()
    standard = trainer_for(saved, batch_size=4)
    options, devices = standard.options, standard.devices
    other = Trainer(options, devices.build_model(Subclass, saved.architecture, options), devices)
    tensors = standard.tensors()
    assert other.tensors().keys() - tensors.keys() == {"generator.0", "generator.1"}
    other.restore(tensors)
    standard.restore(other.tensors())
    del tensors["loss_scale"]
    with pytest.raises(KeyError):
        other.restore(tensors)
