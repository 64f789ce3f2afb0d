import json
import os
import subprocess
import sys

import kernel_workload
import numpy as np
import pytest


@pytest.mark.slow
def test_interpreted_kernels_match_compiled_kernels():
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    output = subprocess.check_output([sys.executable, kernel_workload.__file__], env=environment)
    np.testing.assert_allclose(json.loads(output), kernel_workload.compute_probabilities(), atol=1e-4)
