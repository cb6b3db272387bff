"""What every benchmark shares: timing peers in turn, peak memory, and the report's form."""

import os
import platform
import subprocess
import time
from pathlib import Path


def best_seconds(contestants, rounds=5):
    """Each function's best time. They take turns, so that drift hits all of them alike."""
    best = dict.fromkeys(contestants, float("inf"))
    for _ in range(rounds):
        for name, function in contestants.items():
            start = time.perf_counter()
            function()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def peak_megabytes(command, **options):
    """The peak resident memory of a command, which must succeed."""
    process = subprocess.Popen(command, **options)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return usage.ru_maxrss / 1024


def hardware():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    name = next(line.split(": ")[1] for line in lines if line.startswith("model name"))
    return f"{name}, {os.cpu_count()} cores, Python {platform.python_version()}"


def print_table(title, header, rows):
    """Print a Markdown table, ready for docs/figures.md."""
    print(f"\n### {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
