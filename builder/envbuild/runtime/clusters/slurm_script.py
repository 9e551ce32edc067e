"""The batch script that runs a command in an image on a Slurm node."""

import math
import shlex
import sys
from collections.abc import Sequence

from envbuild.compat import Gpu
from envbuild.image.plan import Plan
from envbuild.model.profile import Hardware
from envbuild.runtime import apptainer
from envbuild.runtime.clusters.cluster import framed
from envbuild.runtime.clusters.site import SlurmSite
from envbuild.runtime.job import Node

EXIT = "envbuild-exit"
"""Starts the log's last line, which has the status."""
NO_IMAGE = "envbuild: this node cannot see"
_ON_NODE = "envbuild.runtime.clusters.on_node"


def gpu_type(site: SlurmSite, gpu: Gpu) -> str:
    """Empty where the site gives its GPUs no types."""
    return site.gpus.get(gpu.name, gpu.name.lower().replace(" ", ""))


def directives(site: SlurmSite, hardware: Hardware, gpus: int, name: str, node: Node | None) -> list[str]:
    minutes = math.ceil(site.run_minutes)
    gres = ("gpu", gpu_type(site, hardware.gpu), str(gpus)) if hardware.gpu else ()
    settings = {
        "nodes": 1,
        "ntasks": 1,
        "cpus-per-task": site.cpus,
        "mem": f"{site.megabytes(gpus)}M",
        "time": minutes,
        # Slurm drops the job by itself if envbuild is killed while it waits.
        "deadline": f"now+{minutes + math.ceil(site.wait_minutes) + 5}minutes",
        "gres": ":".join(filter(None, gres)),
        "partition": site.partition,
        "account": site.account,
        "constraint": site.constraint,
        "nodelist": node.name if node else "",
    }
    chosen = [f"--{key}={value}" for key, value in settings.items() if value]
    return [*chosen, "--no-requeue", *site.options, f"--job-name={name}"]


def script(site: SlurmSite, options: Sequence[str], plan: Plan, root: str, command: Sequence[str]) -> str:
    gpus = bool(plan.profile.hardware.gpu)
    variables = [f"{name}={value}" for name, value in plan.env.items()]
    inside = shlex.join(framed(command))
    # Slurm names the job's GPUs in this variable.
    visible = '${CUDA_VISIBLE_DEVICES+"%sCUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES"}'
    in_apptainer = (
        f"env {shlex.join(apptainer.PREFIX + line for line in variables)} {visible % apptainer.PREFIX} \\\n"
        f'    apptainer {shlex.join(apptainer.options(gpus))} --workdir="$work" "$image" \\\n    {inside}'
    )
    in_sandbox = (
        f'{shlex.quote(sys.executable)} -m {_ON_NODE} "$image" "$work" {int(gpus)} \\\n'
        f"    {shlex.join(variables)} {visible % ''} -- \\\n    {inside}"
    )
    either = f"if command -v apptainer >/dev/null; then\n  {in_apptainer}\nelse\n  {in_sandbox}\nfi"
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH {_directive(option)}" for option in options),
        "",
        *site.setup,
        "work=$(mktemp -d) || exit",
        f"""trap 'status=$?; rm -rf "$work"; echo "{EXIT} $status"' EXIT""",
        f"unset {' '.join(f'${{!{prefix}@}}' for prefix in apptainer.INHERITED)}",
        f"image={shlex.quote(root)}",
        f'[ -d "$image" ] || {{ echo "{NO_IMAGE} $image"; exit 1; }}',
        {"apptainer": in_apptainer, "sandbox": in_sandbox}.get(site.through, either),
    ]
    return "\n".join(lines) + "\n"


def _directive(option: str) -> str:
    """sbatch splits these lines at spaces and ends them at #, outside quotes."""
    name, equals, value = option.partition("=")
    if set(value) & set(" #'\"\\"):
        value = '"{}"'.format(value.replace("\\", "\\\\").replace('"', '\\"'))
    return name + equals + value
