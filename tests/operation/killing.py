"""Run something in a process that sends itself a signal at a chosen moment."""

import multiprocessing
import os
import sys
from contextlib import contextmanager
from itertools import count

import numpy as np

from seamwise import files
from seamwise.cli.main import main
from seamwise.cli.stopping import stopping_on_signals
from seamwise.kaldi.io.tables import write_table

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["seamwise.kaldi.source", "seamwise.speech.pipeline", "click"])
_CHANGES = {"os.rename", "os.link", "os.remove", "os.rmdir", "os.mkdir", "os.symlink", "open"}


def exit_status(function, *arguments):
    process = _CONTEXT.Process(target=function, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def command_killed_while_writing(arguments, folder, number):
    """The signal comes after the first write to a file in `folder`."""

    def after_call(frame, event, function):
        file = getattr(function, "__self__", None) if event == "c_return" else None
        is_write = hasattr(file, "fileno") and function.__name__.startswith("write")
        if is_write and str(getattr(file, "name", "")).startswith(folder):
            sys.setprofile(None)
            file.flush()
            os.kill(os.getpid(), number)

    def watch(event, details):
        if event == "open" and str(details[0]).startswith(folder):
            sys.setprofile(after_call)

    sys.addaudithook(watch)
    main(arguments)


def cache_killed(arguments, folder, number):
    os.environ["SEAMWISE_CACHE_DIR"] = folder
    command_killed_while_writing(arguments, folder, number)


@contextmanager
def _killed_at(step, number):
    """The signal comes before the `step`th change to the file system."""
    steps = count()

    def watch(event, details):
        if event in _CHANGES and next(steps) == step:
            os.kill(os.getpid(), number)

    with stopping_on_signals(owns_process=False):
        sys.addaudithook(watch)
        yield
        steps = count(step + 1)


def folder_killed_at(step, folder, number, can_exchange):
    if not can_exchange:
        files._exchange_at_once = lambda first, second: False
    with _killed_at(step, number), files.atomic_folder(folder, marker="marker") as scratch:
        (scratch / "marker").write_text("new")
        (scratch / "part").write_text("new")


def table_killed_at(step, wspecifier, number):
    with _killed_at(step, number), write_table(wspecifier) as write:
        write("new", np.ones(3))
