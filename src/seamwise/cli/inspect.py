"""`seamwise inspect`."""

import json
from typing import Any

import click

from seamwise.cli import options


@click.command()
@options.model
@options.as_json
def inspect(as_json: bool, **loading: Any) -> None:
    """Show each layer's shape, stride, context and padding, for each axis apart."""
    from seamwise.errors import located
    from seamwise.model import load
    from seamwise.report.survey import survey
    from seamwise.report.text import text_lines

    source = load(**loading)._source
    with located(source.path):
        found = survey(source)
    click.echo(json.dumps(found.as_json(), indent=2) if as_json else "\n".join(text_lines(found)))
