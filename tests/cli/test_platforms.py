"""Starting and exiting, and stand-ins for Windows and for Arm."""

import errno
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ROOT, corpus_of

from charrnn import arrays, errors
from charrnn.cells.builtin import lstm
from charrnn.kernel import compiler, optimizer, recurrence
from charrnn.kernel.matmul import Matmul


@pytest.mark.parametrize("script", ["train.py", "sample.py"])
def test_ctrl_c_during_the_imports_gives_no_traceback(script):
    program = f"""if True:
        import runpy, sys
        def interrupt(event, arguments):
            if event == "import" and arguments[0] == "argparse":
                raise KeyboardInterrupt
        sys.addaudithook(interrupt)
        runpy.run_path({str(ROOT / script)!r}, run_name="__main__")
    """
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, cwd=ROOT)
    assert result.returncode != 0
    assert not result.stderr


@pytest.mark.parametrize("on_windows", [True, False])
def test_windows_calls_a_closed_pipe_an_invalid_argument(cli, monkeypatch, on_windows):
    def write(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(errors, "ON_WINDOWS", on_windows)
    monkeypatch.setattr("charrnn.cli.main._run", write)
    monkeypatch.setattr("charrnn.cli.main.redirect_to_null", lambda _: None)
    assert bool(cli("sample", status=0 if on_windows else 2).err) != on_windows


@pytest.mark.parametrize("on_windows", [True, False])
def test_on_windows_no_mapping_blocks_the_rebuild_of_a_cache(text_file, monkeypatch, on_windows):
    monkeypatch.setattr(errors, "ON_WINDOWS", on_windows)
    assert isinstance(corpus_of(text_file).ids.base, np.memmap) != on_windows


def test_only_linux_is_asked_for_its_c_library(monkeypatch):
    def libc_ver():
        raise OSError(errno.EINVAL, "The Microsoft Store's Python can't be opened.")

    monkeypatch.setattr(arrays.platform, "libc_ver", libc_ver)
    monkeypatch.setattr(arrays, "sys", SimpleNamespace(platform="win32"))
    arrays.keep_freed_memory()
    monkeypatch.setattr(arrays, "sys", SimpleNamespace(platform="linux"))
    with pytest.raises(OSError, match="Store"):
        arrays.keep_freed_memory()


@pytest.mark.parametrize("has_triton", [True, False])
def test_triton_gets_its_objects_collected_at_exit(has_triton):
    program = f"""if True:
        import atexit, gc, sys
        from charrnn.cli.main import main
        atexit.register(lambda: print(gc.get_freeze_count() > 10_000))
        if {has_triton}:
            sys.modules["triton"] = sys
        main(["runs"])
    """
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout.strip() == str(not has_triton)


def assembly_for(monkeypatch, triple):
    """Return the list to which compiling adds its assembly, in place of making a function."""
    llvm, listings = compiler.llvm, []

    def list_code(module, machine):
        listings.append(machine.emit_assembly(module))
        return SimpleNamespace(get_function_address=lambda _: 1)

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    monkeypatch.setattr(llvm, "get_process_triple", lambda: triple)
    monkeypatch.setattr(llvm, "create_mcjit_compiler", list_code)
    return listings


def test_mixed_precision_compiles_to_the_bfloat16_instruction_with_its_sums_in_registers(
    monkeypatch,
):
    listings = assembly_for(monkeypatch, "x86_64-unknown-linux-gnu")
    cpu = compiler.CPU("avx512", "cooperlake", "+avx512f,+avx512bf16")
    assert recurrence.Recurrence(lstm, 20, Matmul(cpu, is_mixed=True)).backward
    blocks = re.split(r"\n\.LBB\w+:", "".join(listings))
    loop = max(blocks, key=lambda block: block.count("vdpbf16ps")).partition("\n\tj")[0]
    assert loop.count("vdpbf16ps") == 20 and not re.search(r"zmm.*\(%rsp|\(%rsp.*zmm", loop)
    assert "pause" in listings[-1]


@pytest.mark.parametrize("name", ["neoverse-v1", "neoverse-v2", "cortex-x3", "apple-m1"])
def test_code_for_arm_has_no_sve_instructions(monkeypatch, name):
    listings = assembly_for(monkeypatch, "aarch64-unknown-linux-gnu")
    monkeypatch.setattr(compiler.platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(compiler.llvm, "get_host_cpu_name", lambda: name)
    cpu = compiler.host_cpu.__wrapped__()
    monkeypatch.setattr(optimizer, "host_cpu", lambda: cpu)
    optimizer._compiled.__wrapped__(optimizer._adam, 3, 4, 5)
    assert recurrence.Recurrence(lstm, 20, Matmul(cpu, is_mixed=False)).backward
    assert "fmla" in "".join(listings)
    assert not re.search(r"\b(ptrue|z\d+\.[bhsd])\b", "".join(listings))
