"""What every benchmark shares: timing peers in turn, peak memory, and the report's form."""

import os
import platform
import subprocess
import sys
import time
from pathlib import Path

REPORT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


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
    # Linux never reports a child's peak below its parent's, so a small process starts it.
    report = subprocess.check_output([sys.executable, "-c", REPORT_PEAK, *command], **options)
    return int(report) / 1024


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def hardware():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    name = next(line.split(": ")[1] for line in lines if line.startswith("model name"))
    return f"{name}, {os.cpu_count()} cores, Python {platform.python_version()}"


def print_table(title, header, rows):
    """Print a Markdown table, ready for docs/figures.md."""
    print(f"\n### {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
