"""What `check` and `fit` print."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import click

from seamwise.targets.findings import SEVERITIES, Finding, by

_COLOURS = {"miscomputed": "red", "unsupported": "yellow", "unverified": "cyan"}


def finding_lines(finding: Finding) -> Iterator[str]:
    place = f"{finding.file}:{finding.line}" if finding.line else finding.file
    severity = click.style(finding.severity, fg=_COLOURS[finding.severity], bold=True)
    yield f"{place}: {severity}: layer {finding.layer!r} ({finding.kind}): {finding.message}"
    yield f"    {finding.remedy.text}"
    yield click.style(f"    source: {finding.reference.title}", dim=True)


def check_lines(findings: Sequence[Finding], target: str) -> Iterator[str]:
    for finding in findings:
        yield from finding_lines(finding)
    counts = Counter(finding.severity for finding in findings)
    summary = ", ".join(f"{counts[severity]} {severity}" for severity in SEVERITIES)
    certain = [finding for finding in findings if finding.is_certain]
    mended = sum(finding.remedy.mends for finding in certain)
    outlook = f" Errors that fit mends: {mended} of {len(certain)}." if certain else ""
    yield f"{target}: {summary}.{outlook}" if findings else f"{target}: no findings."


def fit_lines(plan: dict[str, Any]) -> Iterator[str]:
    def cost(rewrite: dict[str, Any]) -> str:
        return (
            f"{rewrite['multiply_adds']:+,} multiply-adds"
            if rewrite["multiply_adds"]
            else "no cost"
        )

    sections = {
        "Rewritten": [(r["layer"], f"{r['change']} ({cost(r)})") for r in plan["rewrites"]],
        "On the host": [(row["layer"], row["reason"]) for row in plan["host_layers"]],
        "Unverified": [(row["layer"], row["message"]) for row in plan["unverified"]],
    }
    for title, rows in sections.items():
        if rows:
            yield click.style(f"{title}:", bold=True)
            yield from (f"  {layer!r}: {text}" for layer, text in rows)
    yield click.style("Parts:", bold=True)
    for part in plan["parts"]:
        inputs, outputs = (_tensors(part[side]) for side in ("inputs", "outputs"))
        yield f"  {part['model']} ({part['runs_on']}): {inputs} -> {outputs}"
    work, comparison = plan["multiply_adds"], plan["comparison"]
    yield (
        f"{work['accelerator_share']:.1%} of the model's {work['original']:,} multiply-adds are "
        f"on the accelerator; rewriting adds {work['added']:,}."
    )
    yield (
        f"Compared with the original in float, on {comparison['random_inputs']} random and "
        f"{comparison['given_inputs']} given inputs: "
        f"largest error {comparison['largest_error']:.1e}."
    )


def _tensors(shapes: dict[str, list[int] | None]) -> str:
    if len(shapes) > 3:
        return f"{len(shapes)} tensors"
    return ", ".join(f"{name!r} {by(shape or ())}".strip() for name, shape in shapes.items())
