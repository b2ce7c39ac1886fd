"""A licence audit. A lead splits the installed distributions among reviewers, who judge them by a pinned policy."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from licence_metadata import Declared, declared_licence, installed_names, site_folders
from licence_policy import VERDICTS, Policy

import retinue

BATCH = 8

app = retinue.App()


@app.tool(effect="read")
def list_distributions(path: str) -> dict[str, list[str]]:
    """List the distributions in a venv or a site-packages folder."""
    folders = site_folders(path)
    if not (names := installed_names(folders)):
        raise ValueError(f"No distribution is installed in {path}. Name a venv or a site-packages folder.")
    return {"folders": folders, "names": names}


@app.tool(effect="read")
def read_licences(names: list[str], folders: list[str]) -> list[Declared]:
    """Read the licence that each distribution declares."""
    return [declared_licence(name, folders) for name in names]


@app.agent("lead", delegation={"allow": ["reviewer"]})
async def lead(ctx: retinue.Context, brief: retinue.DelegationInput) -> dict[str, Any]:
    listing = _listing_in(brief)
    names = listing["names"]
    batches = [listing | {"names": names[start : start + BATCH]} for start in range(0, len(names), BATCH)]
    briefs = [retinue.DelegationInput(f"Review these.\n{json.dumps(b)}", evidence=brief.evidence) for b in batches]
    outcomes = await ctx.join([ctx.delegate("reviewer", each) for each in briefs], policy="allSettled")

    findings = []
    for batch, outcome in zip(batches, outcomes, strict=True):
        if outcome.status != "completed":
            raise RuntimeError(f"The review of {', '.join(batch['names'])} did not complete: {outcome.error}")
        findings += outcome.result
    findings.sort(key=lambda finding: VERDICTS.index(finding["verdict"]))
    counts = Counter(finding["verdict"] for finding in findings)
    policy = brief.evidence[0]
    summary = (
        f"Of {len(findings)} installed, {policy.source_id} {policy.revision} allows {counts['allowed']}, "
        f"denies {counts['denied']} and leaves {counts['review']} for review."
    )
    return {"summary": summary, "findings": findings}


@app.agent("reviewer")
async def reviewer(ctx: retinue.Context, brief: retinue.DelegationInput) -> list[dict[str, Any]]:
    policy = Policy(ctx.evidence[0].text)
    declared = await ctx.call(read_licences, **_listing_in(brief))
    return [each | {"verdict": policy.judge(each["licence"])} for each in declared]


@app.tool(effect="once")
def write_report(file: str, audit: dict[str, Any], overview: str = "") -> dict[str, Any]:
    """Write the findings as Markdown."""
    columns = ("verdict", "name", "version", "licence", "source")
    rows = [[column.title() for column in columns], ["---"] * len(columns)]
    rows += [[_cell(finding[column] or "none found") for column in columns] for finding in audit["findings"]]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    target = Path(file).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    overview = " ".join(overview.split())
    parts = "# Licence audit", audit["summary"], overview and f"A model's summary: {_cell(overview)}", table
    target.write_text("\n\n".join(filter(None, parts)), encoding="utf-8")
    return audit | {"overview": overview, "report": str(target)}


def _listing_in(brief: retinue.DelegationInput) -> dict[str, list[str]]:
    """A task here is one line of instructions, then JSON."""
    listing: dict[str, list[str]] = json.loads(brief.task.partition("\n")[2])
    return listing


def _cell(text: str) -> str:
    """What a distribution or a model wrote must not become markup."""
    return re.sub(r"[\\`*_\[\]<>|&]", r"\\\g<0>", "".join(filter(str.isprintable, text)))
