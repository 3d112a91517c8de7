"""Tests the parts of GPU training that can run without a GPU, and the trainer's interface."""

import loky
import numpy as np
import pytest
import tensorflow as tf
from gpu_stand_ins import pretend_tensorflow_has_a_gpu
from helpers import TINY, edited, flags, metrics, random_model, trainer_for

import charrnn
from charrnn.backends.base import Batch
from charrnn.backends.cluster import Cluster
from charrnn.backends.devices import working_devices
from charrnn.backends.tensorflow import Devices, Trainer
from charrnn.cells.builtin import BUILTIN, lstm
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
    cudnn = tf.raw_ops.CudnnRNNV3
    pretend_tensorflow_has_a_gpu(monkeypatch)
    trainer = trainer_for(random_model(cell), **options)
    monkeypatch.setattr(tf.raw_ops, "CudnnRNNV3", cudnn)  # The graph is only traced, and never run.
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
    trainer = trainer_for(random_model(), precision="mixed", kernel="keras", batch_size=4)
    before = trainer.model.head.get_weights()[0]
    for scale, moves in [(2.0**40, False), (2.0**10, True)]:
        trainer.loss_scale.assign(scale)
        trainer.step(*BATCH, 0, 0.01)
        assert (trainer.model.head.get_weights()[0] != before).any() == moves
        assert (float(trainer.loss_scale.numpy()) > scale) == moves


@pytest.mark.parametrize("kernel", ["fused", "keras"])
def test_mixed_precision_trains_like_float32(text_file, kernel):
    options = TINY | {"data": text_file, "num_layers": 1, "max_steps": 30, "weight_dropout": 0.1}
    for precision in ("mixed", "float32"):
        charrnn.train(precision=precision, kernel=kernel, save_dir=precision, **options)
    half, full = ([row["train_loss"] for row in metrics(name)] for name in ("mixed", "float32"))
    assert half != full
    assert half == pytest.approx(full, abs=0.05)


def test_asking_for_a_gpu_without_one_is_an_error(refused, text_file):
    assert "finds no GPU" in refused("train", "--data", text_file, "--device", "gpu")


def test_a_gpu_that_is_not_there_is_refused():
    devices = Devices(TrainOptions(), lstm, Cluster())
    devices._kind, devices._indices = "gpu", [2]
    assert devices._should_use_gpus(3)
    with pytest.raises(charrnn.CharRNNError, match="no GPU 2"):
        devices._should_use_gpus(2)


@pytest.mark.parametrize("device", ["auto", "gpu"])
@pytest.mark.parametrize(
    ("error", "message"),
    [
        (tf.errors.InternalError, "The GPU failed: No DNN\nTry a smaller --batch_size"),
        (tf.errors.UnknownError, "The GPU failed: No DNN\n"),
        (tf.errors.ResourceExhaustedError, "The GPU ran out of memory"),
    ],
)
def test_a_gpu_that_fails_reports_the_cause_and_auto_uses_the_cpu(
    cli, text_file, monkeypatch, device, error, message
):
    cause = 'Graph execution error:\n\nDetected at node x\n  File "a.py"\n\n{{node y}} No DNN'
    pretend_tensorflow_has_a_gpu(monkeypatch, error(None, None, cause))
    words = flags(**TINY, data=text_file, device=device, max_steps=2)
    output = cli("train", *words, status=0 if device == "auto" else 2).err
    assert message in output
    assert ("Finished 2 steps" in output) == (device == "auto")


@pytest.mark.parametrize("options", [{"device": "cpu"}, {"kernel": "keras"}], ids=str)
def test_a_changed_network_trains_and_samples_beside_a_broken_cudnn(
    cli, text_file, monkeypatch, options
):
    calls = pretend_tensorflow_has_a_gpu(monkeypatch, tf.errors.InternalError(None, None, "No DNN"))
    network = edited({"self.head(x)": "self.head(ops.relu(x))"})
    cli("train", *flags(**TINY, data=text_file, network=network, max_steps=2, **options))
    assert cli("sample", "--network", network, "-n", 9).out
    assert not calls


def test_a_working_gpu_is_used_with_cudnn(cli, text_file, monkeypatch):
    calls = pretend_tensorflow_has_a_gpu(monkeypatch)
    output = cli("train", *flags(**TINY, data=text_file, max_steps=2)).err
    assert "TensorFlow on a GPU (G), keras (cuDNN) kernel" in output
    assert calls


@pytest.mark.parametrize("gpu_seconds", [0.5, 2])
def test_a_cell_without_a_gpu_operator_trains_on_the_faster_device(monkeypatch, gpu_seconds):
    def time_steps(options, architecture, devices, steps):
        return [gpu_seconds if devices.on_gpu else 1] * steps

    pretend_tensorflow_has_a_gpu(monkeypatch)
    monkeypatch.setattr("charrnn.backends.devices._time_steps", time_steps)
    assert working_devices(TrainOptions(), BUILTIN["rnn"], Cluster())[0].on_gpu == (gpu_seconds < 1)
    assert working_devices(TrainOptions(), lstm, Cluster())[0].on_gpu


def test_a_container_quota_limits_the_threads(monkeypatch):
    monkeypatch.setattr(loky.backend.context, "_cpu_count_cgroup", lambda _: 1)
    assert Devices(TrainOptions(), lstm, Cluster()).threads == 1


def test_a_small_job_leaves_out_cores_unless_threads_is_given(monkeypatch):
    monkeypatch.setattr("charrnn.backends.base.usable_cores", lambda: 64)
    assert "CPU, 2 threads" in trainer_for(random_model()).devices.description
    assert trainer_for(random_model(), threads=5).devices.products.threads.count == 5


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


def test_restoring_does_not_need_the_generators_that_older_checkpoints_lack():
    trainer = trainer_for(random_model(), batch_size=4)
    tensors = trainer.tensors()
    del tensors["generator.0"], tensors["generator.1"]
    trainer.restore(tensors)
    del tensors["loss_scale"]
    with pytest.raises(charrnn.CharRNNError, match="loss_scale is missing"):
        trainer.restore(tensors)
