"""The site's settings, and the scripts and Jobs that follow from them. No cluster is needed."""

import json
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envbuild import UsageError, load_profile
from envbuild.api.fleet import render_jobs
from envbuild.compat.platforms import runs_here
from envbuild.model.profile import available
from envbuild.runtime.clusters import site as sites
from envbuild.runtime.clusters.cluster import FRAME, unframe
from envbuild.runtime.clusters.kubernetes_job import job_name
from support.cli import envbuild, envbuild_json

pytestmark = pytest.mark.usefixtures("project")

SETTINGS = """
[registry]
repository = "registry.example/images"

[slurm]
partition = " gpu "
account = "ml"
options = ["--qos=short"]
gpus = { "tesla t4" = "tesla_t4", H100 = "" }

[slurm.profiles.t4x2-cu128]
partition = "pairs"
gpus = { A100 = "a100_80gb" }

[kubernetes]
namespace = "ml"
pull-secret = "login"
gpu-label = "cloud.google.com/gke-accelerator"
gpus = { T4 = "nvidia-tesla-t4" }
tolerations = ["team=ml:NoSchedule"]

[kubernetes.profiles.intel-cpu.node-selector]
"feature.node.kubernetes.io/cpu-model.vendor_id" = ""
pool = "xeon"
"""


def rendered(profile, runner, **options):
    (job,) = render_jobs([profile], runner, **options)
    return job.text


def pod(profile):
    return json.loads(rendered(profile, "kubernetes"))["spec"]["template"]["spec"]


@pytest.mark.parametrize("text", [SETTINGS, "\ufeff" + SETTINGS.replace("\n", "\r\n")])
def test_a_profiles_table_outranks_the_sites(site, text):
    site(text)
    lines = set(rendered("t4x2-cu128", "slurm").splitlines())
    wanted = ("--partition=pairs", "--account=ml", "--qos=short", "--gres=gpu:tesla_t4:2", "--mem=14336M")
    assert {f"#SBATCH {option}" for option in wanted} <= lines


@pytest.mark.parametrize(
    ("profile", "gres"), [("a100-cu128", ["gpu:a100:1"]), ("h100-cu130", ["gpu:1"]), ("cpu", [])]
)
def test_the_gpu_request(site, profile, gres):
    site(SETTINGS)
    script = rendered(profile, "slurm")
    assert [line.partition("=")[2] for line in script.splitlines() if "--gres" in line] == gres
    assert (" --nv " in script) == bool(gres) and "--partition=gpu\n" in script


def test_the_job_has_what_the_profile_implies(site):
    site(SETTINGS)
    spec = pod("t4x2-cu128")
    assert spec["nodeSelector"]["cloud.google.com/gke-accelerator"] == "nvidia-tesla-t4"
    assert spec["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "2"
    assert [x["key"] for x in spec["tolerations"]] == ["nvidia.com/gpu", "team"]
    assert spec["volumes"][0]["emptyDir"]["medium"] == "Memory"
    assert spec["imagePullSecrets"] == [{"name": "login"}]
    assert pod("a100-cu128")["nodeSelector"]["nvidia.com/gpu.compute.major"] == "8"
    assert pod("cpu-arm64")["nodeSelector"]["kubernetes.io/arch"] == "arm64"
    assert list(pod("intel-cpu")["nodeSelector"].values()) == ["linux", "amd64", "true", "xeon"]


def test_a_dry_run_builds_nothing_and_needs_no_program(site, tmp_path, monkeypatch):
    site(SETTINGS)
    monkeypatch.delenv("ENVBUILD_REGISTRY")
    env = {"ENVBUILD_CACHE_DIR": tmp_path / "empty", "PATH": ""}
    (job,) = envbuild_json("smoke", "t4-cu121", "--runner=kubernetes", "--dry-run", env=env)["jobs"]
    assert '"image": "registry.example/images' in job["text"]
    assert not (tmp_path / "empty/files").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[slurm]\npartiton = "a"', ":2: [slurm] has no setting 'partiton'.\nDid you mean 'partition'?"),
        ('[slurm]\naccount = "a\\n#SBATCH --x"', "one line of text"),
        ("[slurm]\ncpus = true", "whole number"),
        ("[slurm]\ncpus = 1.5", "whole number"),
        ("[slurm]\nrun-minutes = nan", "above 0"),
        ('[slurm]\noptions = "--qos=a"', "a list"),
        ('[slurm]\noptions = ["script.sh"]', "long options"),
        ('[slurm]\nthrough = "aptainer"', "Did you mean 'apptainer'?"),
        ('[slurm.gpus]\nT44 = "a"', "Unknown GPU"),
        ("[slurm.profiles.other]\nmemory-gb = 0", "above 0"),
        ("[slurm]\nprofiles = 1", "is a section"),
        ("slurm = 1", "is a section"),
        ('[slrum]\naccount = "a"', "Did you mean 'slurm'?"),
    ],
)
def test_a_wrong_setting_is_named(site, text, words):
    site(text)
    with pytest.raises(UsageError) as caught:
        sites.load(sites.SlurmSite, "slurm", load_profile("cpu"))
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("smoke", "give --all"),
        ("smoke cpu --all", "give --all"),
        ("smoke cpu --dry-run", "need a cluster"),
        ("smoke cpu --runner=slurm --builder=docker", "Only Docker"),
        ("run cpu --runner=slurm -- true", "only the smoke suite"),
    ],
)
def test_a_wrong_call(words, said):
    assert said in envbuild(*words.split(), status=2).stderr


def test_a_missing_program_is_named():
    assert (
        "no `sinfo` on PATH" in envbuild("smoke", "cpu", "--runner=slurm", status=1, env={"PATH": ""}).stderr
    )


def test_the_script_passes_any_text_on_unchanged(site):
    odd = 'it\'s "$(id)" `id` {a} %s \\ #'
    site('[slurm]\nthrough = "apptainer"\n')
    script = rendered("cpu", "slurm", only=[odd])
    # The shell's own view of the words, in place of the program.
    before = "env() { printf '%s\\n' \"$@\"; }\n"
    body = "\n".join(line for line in script.splitlines() if not line.startswith("[ -d"))
    lines = subprocess.run(["bash", "-c", before + body], capture_output=True, text=True).stdout.splitlines()
    assert lines[-2:] == [f"--only={odd}", "envbuild-exit 0"] and FRAME in lines


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")), st.integers(0, 125))
def test_output_is_found_in_a_log_that_holds_everything(text, status):
    inner = ["sh", "-c", f'echo "{{ progress" >&2; printf %s "$0"; exit {status}', text]
    done = subprocess.run(["sh", "-c", FRAME, "sh", *inner], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    output, rest = unframe(b"prolog\n" + done.stdout + b"epilog")
    assert output.decode() == text.rstrip("\n") + "\n"
    assert (rest, done.returncode) == (b"prolog\n{ progress\nepilog\n", status)


@given(st.text(), st.integers(1, 99999))
def test_a_jobs_name_is_a_dns_label(profile, number):
    assert re.fullmatch(r"[a-z][a-z0-9-]{0,61}[0-9]", job_name(profile, "0123456789ab", number))


def test_all_without_a_cluster_ends_with_a_row_for_each_profile_of_this_processor():
    done = envbuild("smoke", "--all", "--runner=apptainer", status=1, env={"PATH": ""})
    rows = {line.split()[0]: line.split()[2] for line in done.stdout.strip().splitlines()[1:]}
    assert rows == {name: "error" for name in available() if runs_here(load_profile(name).hardware.arch)}
    assert "no `apptainer` on PATH" in done.stderr and "Leaving out" in done.stderr
