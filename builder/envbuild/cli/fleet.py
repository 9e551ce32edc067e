"""Showing what a cluster made of the smoke suite."""

import sys
from argparse import Namespace

from envbuild.api.fleet import render_jobs, smoke_fleet
from envbuild.cli import each, summary
from envbuild.cli.arguments import options
from envbuild.cli.outcome import Outcome


def on_cluster(arguments: Namespace) -> Outcome:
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
                summary.show(run.result, profiles[run.profile], arguments.verbose)
        data |= {"runner": arguments.runner, "node": run.node, "outcome": run.outcome}
        if arguments.each_node:
            data["differs"] = run.differs
        outcomes.append((status, data))
    each.write_reports(arguments, [run.column() for run in runs])
    if alone:
        return outcomes[0]
    if not arguments.json:
        summary.show_matrix([data for _, data in outcomes])
    return each.together(outcomes, judged=True)
