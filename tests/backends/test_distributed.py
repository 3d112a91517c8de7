"""Compares training on several devices, or in several local processes, with one device."""

import json
import socket
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
import tensorflow as tf
from helpers import (
    TINY,
    assert_same_weights,
    flags,
    last_weights,
    metrics,
    random_model,
    record,
    trainer_for,
    wait_for_step,
)

from charrnn.backends import cluster
from charrnn.backends.tensorflow import Devices

RUN = TINY | {"max_steps": 30, "dropout": 0.2, "weight_dropout": 0.2, "val_every": 15}
RUN |= {"muon_interval": 6, "precision": "float32"}
CLIPPED = RUN | {"grad_clip": 0.05, "optimizer": "adamw"}


def configs():
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in sockets]}
    return [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in range(2)]


def start_workers(spawn, *words):
    return [spawn("train", *words, env={"TF_CONFIG": json.dumps(config)}) for config in configs()]


def finish(*processes):
    for process in processes:
        _, err = process.communicate(timeout=240)
        assert process.returncode == 0, err.decode()


@pytest.mark.parametrize("options", [RUN, CLIPPED | {"kernel": "keras"}], ids=["muon", "clipped"])
def test_two_logical_devices_end_with_the_weights_of_one(cli, spawn, text_file, options):
    command = "train", "--data", text_file, *flags(**options)
    both = spawn(*command, "--device", "cpu:0,1", "--save_dir", "two")
    cli(*command)
    finish(both)
    assert_same_weights(last_weights("two"), last_weights(), atol=1e-3)


def test_two_workers_end_with_the_weights_of_one_also_after_a_kill(cli, spawn, text_file):
    options = CLIPPED | {"max_steps": 100, "save_every": 30, "val_every": 50}
    command = "--resume", "--data", text_file, *flags(**options)
    chief, worker = start_workers(spawn, *command, "--save_dir", "two")
    cli("train", *command)
    wait_for_step(chief, 40)
    worker.kill()
    assert chief.wait(timeout=240) != 0
    assert 30 <= record("two")["step"] < 100

    finish(*start_workers(spawn, *command, "--save_dir", "two"))
    assert_same_weights(last_weights("two"), last_weights(), atol=1e-3)
    assert metrics("two", "step") == metrics("save", "step")
    assert len(list(Path("logs").iterdir())) == 2  # The single run and the chief have one each.


def test_workers_that_disagree_are_refused(refused, text_file, monkeypatch):
    def with_another_worker(_, value):
        differences = {"max_steps": 6, "the data": "other"}
        return [value, value | differences if isinstance(value, dict) else value]

    monkeypatch.setattr(Devices, "all_gather", with_another_worker)
    message = refused("train", "--data", text_file, *flags(**RUN))
    assert "disagree on max_steps, the data." in message


def test_a_malformed_tf_config_is_refused(refused, text_file, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", '{"cluster": {"worker": ["127.0.0.1:1"]}}')
    assert "TF_CONFIG" in refused("train", "--data", text_file)


@pytest.mark.parametrize("job", ["master", "ps", "evaluator"])
def test_other_jobs_are_refused(refused, text_file, monkeypatch, job):
    cluster = {"worker": ["127.0.0.1:1"], job: ["127.0.0.1:2"]}
    monkeypatch.setenv(
        "TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": "worker", "index": 0}})
    )
    assert f"has the job '{job}'" in refused("train", "--data", text_file)


def test_a_worker_names_the_missing_worker_and_times_out(cli, text_file, monkeypatch):
    config = configs()[0]
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    monkeypatch.setattr(cluster, "WAIT_SECONDS", 3)
    output, other = (
        cli("train", "--data", text_file, *flags(**RUN), status=2).err,
        config["cluster"]["worker"][1],
    )
    assert f"Waiting up to 3 s for {other}.\nError: There was no answer from {other}" in output


def test_the_gradients_are_exchanged_once(monkeypatch):
    trainer, exchanges = trainer_for(random_model(), batch_size=1, kernel="keras"), []
    monkeypatch.setattr(tf.distribute.ReplicaContext, "all_reduce", lambda *_: exchanges.append(1))
    trainer.optimizer.apply([tf.ones(v.shape) for v in trainer.model.trainable_variables])
    assert not exchanges


def test_a_worker_listens_only_on_the_address_that_it_is_given(monkeypatch):
    bound = []

    def is_reachable(_):
        connections = psutil.Process().net_connections()
        bound.extend(item.laddr.ip for item in connections if item.laddr.port == port)
        return True

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setattr(cluster, "_is_reachable", is_reachable)
    cluster.wait_for_workers(cluster.Cluster((("127.0.0.1", port), ("127.0.0.1", 1))))
    assert bound == ["127.0.0.1"]
