"""clearwood compile."""

import subprocess
import sys
import time

from clearwood.exceptions import InputError


def compile() -> None:
    """Compile and cache every kernel, so that no later run waits for it, as in a container image.

    It takes a few minutes. The cache is beside the package, or in the directory NUMBA_CACHE_DIR.
    """
    start_time = time.perf_counter()
    # The jobs use the estimators, and so scikit-learn, which no command imports.
    process = subprocess.run([sys.executable, "-P", "-m", "clearwood.estimators.compilation"])
    if process.returncode:
        raise InputError("The kernels could not be compiled. The cause is printed above.")
    print(f"Compiled every kernel in {time.perf_counter() - start_time:.0f} s.")
