"""Showing what a cluster made of the smoke suite."""

import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from typing import Any

from envbuild.cli import each, summary
from envbuild.cli.arguments import Outcome, options
from envbuild.reports.model import printable


def on_cluster(arguments: Namespace) -> Outcome:
    from envbuild.api.fleet import render_jobs, smoke_fleet

    profiles = {profile.name: profile for profile in each.distinct(arguments.profiles)}
    keywords = options(arguments, "runner", "each_node", "only", "locked")
    if arguments.dry_run:
        jobs = render_jobs(list(profiles.values()), **keywords)
        if not arguments.json:
            print(*(job.text for job in jobs), sep="\n", end="")
        return 0, {"runner": arguments.runner, "jobs": list(map(vars, jobs))}

    runs = smoke_fleet(list(profiles.values()), **keywords)
    alone = len(arguments.profiles) == 1 and not arguments.each_node
    outcomes = []
    for run in runs:
        if run.error:
            if not alone:
                print(f"{run.name}: ", end="", file=sys.stderr)
            status, data = each.refused(run.profile, run.error, judged=True)
        else:
            assert run.result
            status, data = each.finished(arguments, run.result)
            if not arguments.json and (alone or run.result.verdict == "failed"):
                summary.show(run.result, profiles[run.profile])
        more = {"runner": arguments.runner, "node": run.node, "outcome": run.outcome}
        outcomes.append((status, data | more | ({"differs": run.differs} if arguments.each_node else {})))
    each.write_reports(arguments, [run.column() for run in runs])
    if alone:
        return outcomes[0]
    if not arguments.json:
        show_matrix([data for _, data in outcomes])
    return each.together(outcomes, judged=True)


def show_matrix(results: Sequence[dict[str, Any]]) -> None:
    rows = [("PROFILE", "NODE", "RESULT", "CHECKS")]
    for data in results:
        counts = Counter(check["status"] for check in data.get("checks", ()))
        tally = ", ".join(f"{count} {status}" for status, count in counts.items())
        result = data.get("outcome", "error") if "error" in data else data["verdict"]
        rows.append((data["profile"], data.get("node") or "-", result, tally or "none ran"))
    print()
    summary.columns(rows)
    for data in results:
        if data.get("differs"):
            print(printable(f"\n{data['node']} differs for {data['profile']}: {'; '.join(data['differs'])}"))
    attached = {x["profile"]: x["facts"]["Attached"] for x in results if "Attached" in x.get("facts", {})}
    for profile, text in attached.items():
        print(f"Attached for {profile}: {text}")
