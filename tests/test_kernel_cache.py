"""The kernel cache's fingerprint, and the private Numba attributes that the cache and `inlined` rely on."""

import os
import subprocess
import sys

import numba
import pytest

from whyso.core import kernel_cache
from whyso.core.jit import inlined, kernel
from whyso.core.kernel_cache import _CheckedCacheFile
from whyso.trees.kernels import predict

SOURCES = {
    "main/compute.py": """
from constants.offset import OFFSET
from helpers.outer import scale_twice
from whyso.core.jit import kernel

@kernel
def compute(x):
    return scale_twice(x) + OFFSET

print(compute(1), sum(compute.stats.cache_misses.values()))
""",
    "helpers/outer.py": """
from nested.inner import scale
from whyso.core.jit import inlined

@inlined
def scale_twice(x):
    return scale(scale(x))
""",
    "nested/inner.py": """
from constants.factor import FACTOR
from whyso.core.jit import inlined

@inlined
def scale(x):
    return FACTOR * x
""",
    "constants/factor.py": "FACTOR = 2\n",
    "constants/offset.py": "OFFSET = 100\n",
}


def test_a_change_in_another_directory_recompiles_the_kernel(tmp_path):
    def run_kernel():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", "import main.compute"]
        process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
        result, compilation_count = process.stdout.split()
        return int(result), int(compilation_count)

    def edit_source(name, old_text, new_text):
        (tmp_path / name).write_text(SOURCES[name].replace(old_text, new_text))

    for name, source in SOURCES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source)
    assert run_kernel() == (104, 1)
    assert run_kernel() == (104, 0)
    edit_source("constants/offset.py", "100", "200")
    assert run_kernel() == (204, 1)
    edit_source("constants/factor.py", "2", "3")
    assert run_kernel() == (209, 1)
    edit_source("nested/inner.py", "FACTOR * x", "FACTOR + x")
    assert run_kernel() == (207, 1)


@pytest.mark.parametrize("file_name", ["blocks.py", "lanes.py", "vectors.py", "jit.py"])
def test_the_fingerprint_covers_code_generators_and_compiler_options(file_name, monkeypatch):
    monkeypatch.setattr(kernel_cache, "_compute_file_checksum", lambda path: 0)
    original = kernel_cache.compute_fingerprint(predict.compute_tree_sums)
    monkeypatch.setattr(kernel_cache, "_compute_file_checksum", lambda path: int(path.name == file_name))
    assert kernel_cache.compute_fingerprint(predict.compute_tree_sums) != original


def test_numba_has_the_private_cache_attributes():
    disk_cache = kernel(lambda x: x)._cache
    assert isinstance(disk_cache._cache_file, _CheckedCacheFile)
    assert callable(disk_cache._cache_file.cache_file._dump)
    assert disk_cache.load_overload == disk_cache._load_overload


def test_a_helper_is_specialized_only_on_lanes():
    @inlined
    def double_value(value: int) -> int:
        return 2 * value

    @inlined
    def double_lanes(lanes: int) -> int:
        return 2 * lanes

    add_all = numba.njit(lambda: double_value(1) + double_value(2) + double_lanes(8) + double_lanes(16))
    assert add_all() == 54
    assert len(double_value.signatures) == 1
    assert len(double_lanes.signatures) == 2
