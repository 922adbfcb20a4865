"""Robustness to the operating system: a corrupt kernel cache, signals, forks and read-only files."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from whyso import Explainer, WhysoError
from whyso.trees import Leaf, Split, build

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and POSIX signals")

CSV_CONTENT = "x\n1\n2\n"

KERNEL_MODULE = """
from whyso.core.jit import kernel

@kernel
def double_value(value):
    return 2 * value

integer_result = double_value(21)
float_result = double_value(0.25)
compilation_count = sum(double_value.stats.cache_misses.values())
print(integer_result, float_result, compilation_count)
"""
KERNEL_SIGNATURE_COUNT = 2

# Writing a cache file then fails, as it does on a full disk.
FILE_SIZE_LIMIT_PREAMBLE = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048))
"""

TERMINATION_SCRIPT = """
import os, pathlib, signal, sys
import whyso

signal_number = getattr(signal, sys.argv[1])

def predict_rows(rows):
    temporary_paths = list(pathlib.Path().glob("*whyso-*"))
    if len(temporary_paths) == 2:  # the copy of the input, and the partial output
        os.kill(os.getpid(), signal_number)
    return rows["x"]

whyso.Explainer(predict_rows, {"x": [0.0]}).stream_to("rows.csv", "values.csv")
"""

SIGNAL_HANDLER_SCRIPT = """
import signal
import whyso
from whyso.trees import Leaf, Split, build

signal.signal(signal.SIGHUP, print)
model = build([Split(0, 1.0, Leaf(0.0), Leaf(4.0))], ["x"])
for chunk in whyso.Explainer(model).stream("rows.csv"):
    assert signal.getsignal(signal.SIGHUP) is print
assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
"""

FORK_SCRIPT = """
import multiprocessing, sys, threading
import numpy as np
import whyso

call_started = threading.Event()
child_started = threading.Event()

def predict_rows(rows):
    if threading.current_thread() is worker:
        call_started.set()
        child_started.wait()
    return rows.sum(axis=1)

class Estimator:
    predict = staticmethod(predict_rows)

models = {"function": predict_rows, "estimator": Estimator()}
explainer = whyso.Explainer(models[sys.argv[1]], np.zeros((1, 3)), threads=1, cache=4)
worker = threading.Thread(target=explainer.attribute, args=(np.ones(3),))
worker.start()
assert call_started.wait(timeout=60)

fork_context = multiprocessing.get_context("fork")
child = fork_context.Process(target=explainer.attribute, args=(np.full(3, 2.0),), daemon=True)
child.start()
child_started.set()
child.join(timeout=60)
assert child.exitcode == 0
"""


def run_script(script, *arguments, directory, **environment):
    command = [sys.executable, "-B", "-c", script, *arguments]
    return subprocess.run(
        command, cwd=directory, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )


def truncate_files(paths):
    for path in paths:
        path.write_bytes(b"")


def zero_interior_bytes(paths):
    byte_count = 64
    for path in paths:
        content = bytearray(path.read_bytes())
        offset = len(content) // 4
        content[offset : offset + byte_count] = bytes(byte_count)
        path.write_bytes(content)


def swap_contents(paths):
    contents = [path.read_bytes() for path in paths]
    for path, content in zip(paths, reversed(contents)):
        path.write_bytes(content)


def write_output(explainer, rows, path):
    """Write `path` with the method that produces its file type."""
    if path.suffix == ".csv":
        explainer.stream_to([rows], path)
    elif path.suffix == ".html":
        explainer.report(rows, path)
    else:
        explainer.attribute(rows).save(path)


def test_kernels_are_recompiled_if_the_cache_is_unwritable_or_corrupt(tmp_path):
    cache_directory = tmp_path / "cache"
    (tmp_path / "doubling.py").write_text(KERNEL_MODULE)

    def count_compilations(preamble=""):
        process = run_script(preamble + "import doubling", directory=tmp_path, NUMBA_CACHE_DIR=str(cache_directory))
        assert process.stdout, process.stderr
        *results, compilation_count = process.stdout.split()
        assert results == ["42", "0.5"], process.stderr
        return int(compilation_count)

    assert count_compilations(FILE_SIZE_LIMIT_PREAMBLE) == KERNEL_SIGNATURE_COUNT
    assert count_compilations() == KERNEL_SIGNATURE_COUNT

    # Numba keeps the index in a .nbi file, and the code for each signature in a .nbc file.
    corruptions = [(truncate_files, "*.nbi"), (zero_interior_bytes, "*.nbc"), (swap_contents, "*.nbc")]
    for corrupt_files, pattern in corruptions:
        corrupt_files(sorted(cache_directory.rglob(pattern)))
        assert count_compilations() == KERNEL_SIGNATURE_COUNT

    assert count_compilations() == 0


@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGHUP"])
def test_terminated_process_removes_its_temporary_files(tmp_path, signal_name):
    (tmp_path / "rows.csv").write_text(CSV_CONTENT)

    process = run_script(TERMINATION_SCRIPT, signal_name, directory=tmp_path, TMPDIR=str(tmp_path))

    assert process.returncode == -getattr(signal, signal_name), process.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["rows.csv"]


def test_streaming_keeps_custom_signal_handlers_and_restores_default_ones(tmp_path):
    (tmp_path / "rows.csv").write_text(CSV_CONTENT)

    process = run_script(SIGNAL_HANDLER_SCRIPT, directory=tmp_path)

    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("suffix", [".json", ".parquet", ".csv", ".html"])
def test_read_only_file_is_not_overwritten(tmp_path, suffix):
    explainer = Explainer(build([Split(0, 1.0, Leaf(0.0), Leaf(4.0))], 1))
    path = tmp_path / f"output{suffix}"
    path.write_text("earlier")
    path.chmod(0o444)

    with pytest.raises(WhysoError, match="read-only"):
        write_output(explainer, np.ones((2, 1)), path)

    assert path.read_text() == "earlier"


@pytest.mark.parametrize("model_type", ["function", "estimator"])
def test_child_forked_during_a_model_call_in_another_thread_does_not_deadlock(tmp_path, model_type):
    process = run_script(FORK_SCRIPT, model_type, directory=tmp_path)

    assert process.returncode == 0, process.stderr
