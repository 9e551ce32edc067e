"""A profile with no torch, whose checks pass, fail, hang or eat memory."""

import base64
import json
import random
import subprocess
from contextlib import contextmanager

from support.cli import COMMAND, envbuild_json
from support.released import SIGNATURE, SIGNED_SUMMARY, append, later_release

SCRIPTS = {
    "good.py": "print('fine')\n",
    "bad.py": "raise SystemExit('wrong answer')\n",
    "slow.py": "import time\ntime.sleep(115)\n",
    "greedy.py": "import time\nheld = b'x' * (600 << 20)\ntime.sleep(20)\n",
}
PROFILE = f'python = "3.11"\npackages = ["pip"]\nchecks = {json.dumps(list(SCRIPTS))}\n'
LONG = base64.b64encode(random.Random(0).randbytes(76_800)).decode()
"""100 kB, the longest argument that every runner must pass on."""
LONG_GOOD = f"goo[{LONG}]"
"""A pattern for the script `good`, which matches only if its end arrives."""


def smoke(runner, script, *words, **options):
    return envbuild_json(
        "smoke", "small", f"--runner={runner}", f"--only=script.{script}*", *words, **options
    )


@contextmanager
def slow_job(runner, *words):
    command = [*COMMAND, "smoke", "small", *words, f"--runner={runner}", "--only=script.slow*", "--json"]
    command = ["env", "--default-signal=INT", *command]  # A shell's background jobs ignore Ctrl-C.
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def ending(process):
    data = json.loads(process.communicate(timeout=150)[0])
    return process.returncode, data


def attached(registry, digest):
    """The verdict of each report that goes with an image in the repository `images`."""
    index = registry.blob(registry.tags("images")[digest.replace(":", "-")])
    notes = [entry["annotations"] for entry in json.loads(index.read_text())["manifests"]]
    return [note["io.envbuild.verdict"] for note in notes if "io.envbuild.verdict" in note]


def judged_by_a_later_suite(runner, folder):
    """Whether a later release runs its own suite in the image, which holds today's."""
    append(later_release(folder) / "payload/smoke/report.py", SIGNED_SUMMARY)
    data = smoke(runner, "good", "--locked", env={"PYTHONPATH": folder})
    return (data["summary"], [check["status"] for check in data["checks"]]) == (SIGNATURE, ["passed"])
