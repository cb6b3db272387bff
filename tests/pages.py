"""Runs the sh and python blocks of a manual page, in order: python -m tests.pages PAGE...

It needs nothing but Seamwise, so that it can also try an installed wheel.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def run_page(page):
    """The working directory must hold the files of `seamwise demo -o .`."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    namespace = {"__name__": "page"}
    for language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)
        else:
            shell = ["bash", "-e", "-o", "pipefail", "-c", code]
            subprocess.run(shell, check=True, env={**os.environ, "PATH": path})


if __name__ == "__main__":
    for name in sys.argv[1:]:
        run_page(Path(name))
