"""`seamwise subword launch`."""

import os
import sys
from importlib.util import find_spec

import click

from seamwise.errors import SeamwiseError

TOOLKITS = {"onmt": "OpenNMT-py", "eole": "Eole"}


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("toolkit", type=click.Choice(list(TOOLKITS), case_sensitive=False))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def launch(toolkit: str, arguments: tuple[str, ...]) -> None:
    """Train in OpenNMT-py or Eole, with your config, on our sampler.

    ARGUMENTS are those of onmt_train or eole train, as in: launch onmt -config my.yaml. The
    config's own subword options say how to sample. The toolkit must be installed beside Seamwise.
    """
    if find_spec(toolkit) is None:
        raise SeamwiseError(
            f"{TOOLKITS[toolkit]} is not installed for {sys.executable}; "
            "install Seamwise in the toolkit's environment, and run it from there"
        )
    for filler in ("--", "train"):
        arguments = arguments[1:] if arguments[:1] == (filler,) else arguments
    # A program of its own, since the toolkit's workers import the main module to set up.
    program = [sys.executable, "-P", "-m", f"seamwise.subword.toolkits.{toolkit}"]
    os.execv(sys.executable, [*program, *arguments])
