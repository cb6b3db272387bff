"""How long the command takes to answer: python -m benchmarks.startup"""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import best_seconds, hardware, print_table

COMMANDS = (
    "--help",
    "run cnn.onnx feats.npz -o out.npz",
    "run cnn.raw feats.npz -o out.npz",
    "nnet3-info cnn.raw",
)


def main():
    print(hardware())
    program = Path(sys.executable).with_name("seamwise")
    with TemporaryDirectory() as folder:
        run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
        run([program, "demo", "speech", "-o", "."])
        seconds = best_seconds({line: partial(run, [program, *line.split()]) for line in COMMANDS})
    rows = [[f"`seamwise {line}`", f"{value:.2f}"] for line, value in seconds.items()]
    print_table("Start to finish, on the demo's files", ["command", "seconds"], rows)


if __name__ == "__main__":
    main()
