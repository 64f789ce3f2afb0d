import os
import subprocess
import sys

import pytest

from clearwood.utils.jit import compute_kernel_checksum

CACHE_PROGRAM = """
import sys
import numpy as np
from clearwood.utils.jit import kernel

@kernel
def multiply_ends(array):
    return array[0] * array[-1]

for dtype in sys.argv[1:]:
    print(multiply_ends(np.array([2, 3], dtype)))
    print("compiler" if "numba.np.arraymath" in sys.modules else "cache")
"""
# Each index is outside `view` but inside its base, so the program is safe without bounds checks too.
OUT_OF_BOUNDS_PROGRAM = """
import numpy as np
from clearwood.utils.jit import count_below, get_unchecked_entry_point, inlined, kernel, subroutine

@inlined
def get_item(array, index):
    return array[index]

@subroutine
def set_item(array, index):
    array[index] = 1

@kernel
def read_item(array, index):
    return get_item(array, index)

@kernel
def write_item(array, index):
    set_item(array, index)

@kernel
def count_negative(array, index):
    return count_below(array, index, 0.0)

view = np.zeros(200)[50:90]
calls = [(read_item, 40), (get_unchecked_entry_point(read_item, view, 0), 40), (write_item, 40)]
calls += [(count_negative, 9), (count_negative, -1), (count_negative, 8)]
for function, index in calls:
    try:
        function(view, index)
        print("returned")
    except IndexError:
        print("raised")
"""


@pytest.mark.parametrize("decorator", ["kernel", "subroutine", "inlined"])
def test_checksum_changes_with_kernel_source_regardless_of_import_path(decorator, tmp_path):
    checksums = set()
    for value in (1, 2):
        (tmp_path / "step.py").write_text(f"from elsewhere import *\n@{decorator}\ndef f(): return {value}\n")
        checksums.add(compute_kernel_checksum(tmp_path))
    assert len(checksums) == 2


def test_checksum_ignores_modules_without_kernels(tmp_path):
    expected = compute_kernel_checksum(tmp_path)
    (tmp_path / "constants.py").write_text("value = 1\n")
    assert compute_kernel_checksum(tmp_path) == expected


@pytest.mark.parametrize("statement", ["inner.constants import LIMIT", "inner import constants"])
def test_checksum_changes_with_a_constant_that_a_kernel_imports(statement, tmp_path):
    package_directory = tmp_path / "package"
    (package_directory / "inner").mkdir(parents=True)
    (package_directory / "step.py").write_text(f"from package.{statement}\n@kernel\ndef f(): pass\n")
    checksums = set()
    for value in (1, 2):
        (package_directory / "inner/constants.py").write_text(f"LIMIT = {value}\n")
        checksums.add(compute_kernel_checksum(package_directory))
    assert len(checksums) == 2


@pytest.mark.slow
def test_boundscheck_raises_even_after_kernels_were_cached_without_it(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(OUT_OF_BOUNDS_PROGRAM)

    def run_program(boundscheck):
        environment = os.environ | {"NUMBA_BOUNDSCHECK": boundscheck, "NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, program], env=environment, text=True).split()

    assert run_program("0") == ["returned"] * 6
    assert run_program("1") == ["raised"] * 5 + ["returned"]


@pytest.mark.slow
def test_cached_kernel_loads_without_the_compiler_and_can_still_compile(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(CACHE_PROGRAM)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DISABLE_JIT": "0"}

    def run_program(*dtypes):
        return subprocess.check_output([sys.executable, program, *dtypes], env=environment, text=True).split()

    assert run_program("int64") == ["6", "compiler"]
    assert run_program("int64", "float64") == ["6", "cache", "6.0", "compiler"]
