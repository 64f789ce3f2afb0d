"""Timing, memory measurement (Linux only), and Markdown tables of the results."""

import gc
import os
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

N_THREADS = 2
CLEARWOOD_COMMAND = (sys.executable, "-m", "clearwood")

_PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def time_interleaved(*functions, n_repeats=21, timeout_seconds=8.0):
    """Return the median seconds of each of `functions`, over at most `n_repeats` calls.

    The calls run in round-robin order, so that a temporary slowdown of the machine affects all of them.
    A function is not called again once its calls total `timeout_seconds`.
    """
    durations_by_function = [[] for _ in functions]
    for _ in range(n_repeats):
        for function, durations in zip(functions, durations_by_function, strict=True):
            if sum(durations) < timeout_seconds:
                gc.collect()
                start_time = time.perf_counter()
                function()
                durations.append(time.perf_counter() - start_time)
    return [statistics.median(durations) for durations in durations_by_function]


def time_call(function, *, n_repeats=21, timeout_seconds=4.0):
    """Return the median seconds of `function`. The parameters are those of `time_interleaved`."""
    return time_interleaved(function, n_repeats=n_repeats, timeout_seconds=timeout_seconds)[0]


def read_status_bytes(field, pid="self"):
    """Return a memory `field` of /proc/`pid`/status, such as "VmRSS", in bytes."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    line = next(line for line in lines if line.startswith(field))
    return int(line.split()[1]) * 1024


def measure_memory_growth(function):
    """Return the peak resident bytes during a call of `function`, less the resident bytes before it."""
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak, VmHWM.
    initial_bytes = read_status_bytes("VmRSS")
    function()
    return read_status_bytes("VmHWM") - initial_bytes


def measure_peak_memory(*command):
    """Run `command`, and return its peak resident bytes.

    A small intermediate process starts it, because a child process inherits the peak of its parent.
    """
    peak_kibibytes = subprocess.check_output(
        [sys.executable, "-c", _PEAK_MEMORY_SCRIPT, *map(str, command)], stderr=subprocess.DEVNULL
    )
    return 1024 * int(peak_kibibytes)


def run_command(*command, **environment):
    """Run `command` with the additional `environment` variables, and raise if it fails."""
    subprocess.run(list(map(str, command)), check=True, capture_output=True, env=os.environ | environment)


def print_row(*values):
    print("|", " | ".join(map(str, values)), "|", flush=True)


def print_header(*titles):
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def format_with_ratio(value, reference, unit="s"):
    """Format `value` in `unit`, followed by its ratio to `reference`: "1.5 s (3.0x)"."""
    return f"{value:.3g} {unit} ({value / reference:.1f}x)"


def format_megabytes(n_bytes):
    return f"{n_bytes / 1e6:.0f} MB"


def run_sections(sections, data_sections):
    """Run the sections that the command line `[DATA] [SECTION ...]` names, or all that can run.

    Both parameters map names to functions. Those in `data_sections` take the directory of public datasets.
    """
    names = sys.argv[1:]
    if names and Path(names[0]).is_dir():
        data_directory = Path(names.pop(0))
        sections = sections | {name: partial(run, data_directory) for name, run in data_sections.items()}
    if unavailable_names := [name for name in names if name not in sections]:
        sys.exit(f"Unknown, or needs DATA: {unavailable_names}. The sections are {list(sections)}.")
    for name in names or sections:
        sections[name]()
