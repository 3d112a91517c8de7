"""Missing and broken frameworks, choosing between them, and the commands that we advise."""

import logging
import os
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import ROOT, TINY, flags, write

from charrnn import CharRNNError, errors, framework
from charrnn.backends import base, select
from charrnn.backends.cluster import Cluster
from charrnn.backends.select import GpuInfo
from charrnn.backends.tensorflow import Devices
from charrnn.cells.builtin import lstm
from charrnn.options import TrainOptions

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
BROKEN = "raise AttributeError('It has no\\n_tf_api_names.')"
WITH_CUDA = {"tensorflow": (2, 22), "nvidia-cuda-nvcc-cu12": (12, 9)}
RTX_4090, GTX_1080, RTX_5090 = GpuInfo("A", 8.9), GpuInfo("B", 6.1), GpuInfo("C", 12.0)


def train_with(files, *words, absent=""):
    """Train in a process that finds these files before the installed packages."""
    for name, content in files.items():
        write(f"site/{name}", content)
    program = f"""if True:
        import sys
        sys.modules.update(dict.fromkeys({absent.split()}))
        from charrnn.cli.main import main
        sys.exit(main(sys.argv[1:]))
    """
    options = flags(**TINY, data="story.txt", max_steps=2, device="cpu")
    env = os.environ | {"PYTHONPATH": os.pathsep.join(["site", str(ROOT)])}
    command = [sys.executable, "-c", program, "train", *options, *words]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert "Traceback" not in result.stderr
    return result.returncode, result.stderr


@needs_torch
def test_pytorch_replaces_a_tensorflow_that_cannot_be_imported(text_file):
    status, output = train_with({"tensorflow/__init__.py": BROKEN})
    assert "It has no _tf_api_names" in output
    assert (status, "PyTorch on the CPU" in output) == (0, True)


@needs_torch
def test_pytorch_works_beside_a_broken_tensorflow(text_file):
    status, output = train_with({"tensorflow/__init__.py": BROKEN}, "--backend", "torch")
    assert (status, "_tf_api_names" in output) == (0, False)


@pytest.mark.parametrize(("words", "absent"), [([], "torch"), (["--backend", "tensorflow"], "")])
def test_without_another_framework_one_line_has_the_cause_and_the_fix(text_file, words, absent):
    status, output = train_with({"tensorflow/__init__.py": BROKEN}, *words, absent=absent)
    (line,) = output.partition("Error: ")[2].splitlines()
    assert status == 2
    assert "AttributeError: It has no _tf_api_names" in line
    assert '--force-reinstall "tensorflow>=2.19,<2.23" "numpy>=2.0.2,<2.6"' in line


@needs_torch
def test_pytorch_is_refused_with_an_old_keras(text_file):
    old = {"keras-3.13.2.dist-info/METADATA": "Name: keras\nVersion: 3.13.2\n"}
    status, output = train_with(old, "--backend", "torch")
    assert (status, "Keras is older than 3.16" in output) == (2, True)
    assert '"keras>=3.16' in output


def test_without_a_framework_sampling_works_and_training_says_what_to_install(text_file):
    absent = "tensorflow torch keras llvmlite"
    status, output = train_with({}, absent=absent)
    assert (status, "neither is installed" in output, '"torch>=' in output) == (2, True, True)
    program = f"""if True:
        import sys
        sys.modules.update(dict.fromkeys({absent.split()}))
        from charrnn.cli.main import main
        sys.exit(main("sample --save_dir starter --num_samples 60 -n 100".split()))
    """
    assert len(subprocess.check_output([sys.executable, "-c", program], cwd=ROOT)) > 6000


def test_the_advised_versions_are_the_declared_ones_and_have_upper_limits():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    for_training = [line.split(";")[0] for line in project["dependencies"] if "ARM64" in line]
    extras = project["optional-dependencies"]
    assert sorted(framework.REQUIREMENTS["tensorflow"]) == sorted(for_training)
    assert sorted(framework.REQUIREMENTS["torch"]) == sorted(extras["torch"])
    assert extras["cuda"] == [select.TENSORFLOW_WITH_CUDA]
    assert all(",<" in line for line in for_training + extras["torch"] + extras["cuda"])


@pytest.mark.parametrize(
    ("has_pip", "on_path", "expected"),
    [
        (True, sys.executable, 'python -m pip install "a<2" b'),
        (False, sys.executable, 'uv pip install --python python "a<2" b'),
        (True, None, f'{sys.executable} -m pip install "a<2" b'),
    ],
)
def test_a_command_installs_into_this_python(monkeypatch, has_pip, on_path, expected):
    monkeypatch.setattr(errors, "find_spec", lambda _: has_pip)
    monkeypatch.setattr(errors.shutil, "which", lambda _: on_path)
    assert errors.install_command("a<2", "b") == expected


def pretend(monkeypatch, system, gpu, torch_library="libtorch_cpu.so", versions=None):
    """Describe a computer on which both frameworks are installed."""
    write(f"torch/lib/{torch_library}", "")
    specs = {name: SimpleNamespace(origin=f"{name}/__init__.py") for name in framework.BACKENDS}
    monkeypatch.setattr(select, "sys", SimpleNamespace(platform=system))
    monkeypatch.setattr(select, "find_spec", specs.get)
    monkeypatch.setattr(select, "installed_version", lambda name: (versions or {}).get(name, ()))
    for module in select, base:
        monkeypatch.setattr(module, "find_gpu", lambda: gpu)


@pytest.mark.parametrize(
    ("computer", "options", "first"),
    [
        (("linux", None, "libtorch_cuda.so"), {}, "tensorflow"),
        (("linux", RTX_4090), {}, "tensorflow"),
        (("linux", RTX_4090, "libtorch_cuda.so"), {}, "torch"),
        (("linux", RTX_4090, "libtorch_cuda.so", WITH_CUDA), {}, "tensorflow"),
        (("linux", RTX_4090, "libtorch_cuda.so", WITH_CUDA | {"tensorflow": (2, 21)}), {}, "torch"),
        (("linux", RTX_5090, "libtorch_cuda.so", WITH_CUDA), {}, "torch"),
        (("linux", RTX_4090, "libtorch_cuda.so"), {"device": "cpu"}, "tensorflow"),
        (("linux", RTX_4090, "libtorch_cuda.so"), {"device": "gpu:0,1"}, "tensorflow"),
        (("linux", RTX_4090, "libtorch_cuda.so"), {"backend": "tensorflow"}, "tensorflow"),
        (("win32", RTX_4090, "torch_cuda.dll"), {}, "torch"),
        (("win32", RTX_4090, "torch_cpu.dll"), {}, "tensorflow"),
        (("darwin", GpuInfo("Apple GPU")), {}, "torch"),
    ],
)
def test_the_back_end_is_chosen_without_another_process(monkeypatch, computer, options, first):
    pretend(monkeypatch, *computer)
    monkeypatch.delattr(select, "subprocess")
    assert select.choose_backends(TrainOptions.of(options), Cluster())[0] == first


def test_several_devices_need_tensorflow():
    with pytest.raises(CharRNNError, match="Several devices"):
        select.choose_backends(TrainOptions(backend="torch", device="gpu:0,1"), Cluster())


@pytest.mark.parametrize(("answer", "gpu"), [("A, 8.9\nB, 6.1", RTX_4090), ("", None)])
def test_the_first_gpu_is_read_from_the_driver(monkeypatch, answer, gpu):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(select, "sys", SimpleNamespace(platform="linux"))
    monkeypatch.setattr(select.shutil, "which", Path)
    monkeypatch.setattr(select.subprocess, "run", lambda *_, **__: SimpleNamespace(stdout=answer))
    assert select.find_gpu.__wrapped__() == gpu


@pytest.mark.parametrize(
    ("system", "gpu", "versions", "advice"),
    [
        ("linux", RTX_4090, {}, '"tensorflow[and-cuda]>=2.22,<2.23"\n'),
        ("linux", RTX_4090, WITH_CUDA | {"tensorflow": (2, 21)}, '"tensorflow[and-cuda]>=2.22'),
        ("linux", RTX_4090, WITH_CUDA, "add --backend torch"),
        ("linux", GTX_1080, {}, '<2.23" "nvidia-cudnn-cu12<9.11"'),
        ("linux", RTX_5090, {}, "--torch-backend=auto"),
        ("win32", GTX_1080, {}, "--torch-backend=cu126"),
    ],
)
def test_an_unusable_gpu_gets_advice_that_changes_something(
    monkeypatch, caplog, system, gpu, versions, advice
):
    pretend(monkeypatch, system, gpu, versions=versions)
    monkeypatch.setattr("tensorflow.config.list_physical_devices", lambda _: [])
    with caplog.at_level(logging.WARNING):
        assert not Devices(TrainOptions(), lstm, Cluster()).on_gpu
    assert (f"GPU ({gpu.name})" in caplog.text, advice in caplog.text) == (True, True)


@pytest.mark.parametrize(
    ("system", "advice"), [("linux", "--reinstall-package=torch"), ("darwin", '--upgrade "torch')]
)
def test_a_failure_of_pytorch_gets_advice_for_pytorch(monkeypatch, system, advice):
    pretend(monkeypatch, system, RTX_4090)
    message = str(base.gpu_error("It broke.", "torch"))
    assert (advice in message, "and-cuda" in message, "&&" in message) == (True, False, False)
