"""The solver over real uv: on a small index of empty wheels with the real ones' metadata, and on PyPI."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
from uv import find_uv_bin

from envbuild.base.errors import EnvbuildError, UnsatisfiableError
from envbuild.compat import Rules, Target, find_gpu, load_rules, solve
from envbuild.compat.requirements import Requirements
from support.wheels import make_wheel

FIVE = "torch bitsandbytes transformers peft accelerate"
CU12, CU13 = "nvidia-nccl-cu12", "nvidia-nccl-cu13"
PYPI = {
    "torch": {
        "2.2.2": ["triton==2.2.0", CU12],
        "2.4.1": ["triton==3.0.0", CU12],
        "2.5.1": ["triton==3.1.0", CU12],
        "2.6.0": ["triton==3.2.0", CU12],
        "2.7.1": ["triton==3.6.0", CU12],
        "2.8.0": ["triton==3.6.0", CU12],
        "2.10.0": ["triton==3.6.0", CU12],
        "2.14.1": ["triton==3.6.0", CU13],
        "2.16.0": ["triton==3.6.0", CU13],
    },
    "bitsandbytes": {
        **{version: ["torch", "numpy"] for version in ("0.43.3", "0.45.0", "0.45.5", "0.46.1")},
        "0.50.2": ["torch>=2.4", "numpy"],
        "0.51.0": ["torch>=2.6", "numpy"],
    },
    "transformers": {version: [] for version in ("4.51.3", "4.52.4", "4.57.6", "5.0.0", "5.14.1", "5.27.1")},
    "peft": {version: ["torch", "transformers", "accelerate"] for version in ("0.17.1", "0.21.3", "0.22.0")},
    "accelerate": {"0.34.0": ["torch"], "1.15.0": ["torch"], "1.16.0": ["torch>=2.6"]},
    "triton": {version: [] for version in ("2.2.0", "3.0.0", "3.1.0", "3.2.0", "3.6.0")},
    "numpy": {"1.26.4": [], "2.4.6": []},
    "torchvision": {"0.19.1": ["torch==2.4.1"], "0.28.0": ["torch==2.13.0"]},
    "booster": {"1.0": [CU12]},
    "plain": {"1.0": [], "2.0": []},
    **{name: {"2.0": []} for name in (CU12, CU13, "setuptools")},
}
OTHERS = {
    "cpu": {"torch": {"2.13.0+cpu": []}, "torchvision": {"0.28.0+cpu": ["torch==2.13.0"]}},
    "cu121": {"torch": {"2.5.1+cu121": ["triton==3.1.0"]}},
    "cu126": {"torch": {"2.10.0+cu126": [], "2.14.1+cu126": []}},
    "future": {
        "torch": {"2.17.0": ["cuda-toolkit==13.4.1"]},
        "cuda-toolkit": {"13.4.1": []},
        "transformers": {"5.30.0": ["torch>=2.12; extra == 'torch'"]},
    },
}


@pytest.fixture(scope="module")
def indexes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("indexes")
    for index, packages in {"pypi": PYPI, **OTHERS}.items():
        for name, releases in packages.items():
            for version, requires in releases.items():
                make_wheel(folder / index, name, version, requires=requires)
    return folder


def uv_compile(folder, requirements, constraints, *options):
    (folder / "constraints.txt").write_text("\n".join(constraints))
    command = [find_uv_bin(), "pip", "compile", "-", "--no-header", "--no-annotate", "--only-binary=:all:"]
    command += ["--python", sys.executable, "-c", folder / "constraints.txt", *options]
    done = subprocess.run(command, input="\n".join(requirements), text=True, capture_output=True)
    if done.returncode:
        raise (UnsatisfiableError if "No solution" in done.stderr else EnvbuildError)(done.stderr)
    return {
        name: SimpleNamespace(version=text) for name, text in (x.split("==") for x in done.stdout.split())
    }


@pytest.fixture
def lock(indexes, tmp_path, monkeypatch):
    """`reach` lists the indexes that answer, `links` those that are always searched, `keep` a lock before."""
    monkeypatch.delenv("UV_FIND_LINKS", raising=False)

    def lock(
        wanted, card=None, rules=None, reach=("cpu",), links=(), keep=None, on_index=False, pins="", **target
    ):
        def resolve(constraints, extra, index, instead=None):
            lock.calls += 1
            if index not in (None, *reach):
                raise EnvbuildError(f"{index} cannot be reached.")
            output = tmp_path / "before.txt"
            output.write_text("\n".join(f"{name}=={version}" for name, version in (keep or {}).items()))
            folders = [f"--find-links={indexes / name}" for name in ("pypi", index, *links) if name]
            options = ("--no-index", "--no-config", "--no-cache", "-o", output, *folders)
            asked = instead or requirements
            return uv_compile(tmp_path, [*asked.lines, *extra], [*asked.constraints, *constraints], *options)

        lock.calls = 0
        requirements = Requirements.of(
            wanted.split(), Target(card and find_gpu(card), **target), pins.split()
        )
        return solve(resolve, requirements, rules or load_rules(), pytorch_index=on_index)

    return lock


def versions(solution, names=FIVE):
    return " ".join(solution.packages[name].version for name in names.split())


def noted(solution, kind):
    return {(note.package, note.rule) for note in solution.notes if note.kind == kind}


def refusal(lock, *arguments, **keywords):
    with pytest.raises(UnsatisfiableError) as error:
        lock(*arguments, **keywords)
    return error.value


def test_five_names_on_a_t4(lock):
    solution = lock(FIVE, "T4", cuda="12.1")
    assert versions(solution) == "2.4.1 0.50.2 4.57.6 0.21.3 1.15.0"
    assert (solution.cuda, solution.torch_index, lock.calls) == ("12.1", None, 2)
    assert noted(solution, "held-back") == {
        ("torch", "profile-cuda"),
        ("transformers", "transformers-set-submodule"),
        ("peft", "peft-silent-lora"),
    }
    assert ("transformers", "transformers-bin-checkpoints") in noted(solution, "limit")
    assert ("transformers", "trainer-data-parallel") in noted(solution, "guarded")

    again = lock(
        FIVE, "T4", cuda="12.1", keep={name: each.version for name, each in solution.packages.items()}
    )
    assert (again, lock.calls) == (solution, 2)


@pytest.mark.parametrize(
    ("card", "target", "torch", "cuda", "held"),
    [
        ("P100", {}, "2.7.1", "12.6", "torch-gpu-code"),
        ("V100", {}, "2.10.0", "12.8", "torch-gpu-code"),
        ("A100", {"driver": "535"}, "2.10.0", "12.8", "torch-driver"),
        ("H100", {"cuda": "13.0"}, "2.14.1", "13.0", "profile-cuda"),
        ("RTX 5090", {}, "2.16.0", "13.2", None),
    ],
)
def test_hardware_chooses_torch_from_pypi_whatever_can_be_reached(lock, card, target, torch, cuda, held):
    solution = lock(FIVE, card, reach=("cu126", "cu128", "cu130"), **target)
    assert (versions(solution), solution.cuda) == (f"{torch} 0.51.0 5.27.1 0.22.0 1.16.0", cuda)
    assert (solution.torch_index, lock.calls) == (None, 1)
    assert noted(solution, "held-back") == ({("torch", held)} if held else set())


@pytest.mark.parametrize("wanted", [FIVE, "peft"])
def test_a_cpu_gets_a_cpu_build(lock, wanted):
    solution = lock(wanted)
    assert (versions(solution, "torch"), solution.cuda, solution.torch_index) == ("2.13.0+cpu", None, "cpu")
    assert not [name for name in solution.packages if name.startswith("nvidia")]


@pytest.mark.parametrize(
    ("wanted", "card", "expected"),
    [
        ("torch==2.13.0 torchvision==0.28.0", None, "2.13.0+cpu"),
        ("torchvision==0.28.0+cpu", None, "2.13.0+cpu"),
        ("torchvision==0.19.1 setuptools", "T4", "2.4.1"),
        ("bitsandbytes==0.46.1", "T4", "2.10.0"),
        ("bitsandbytes==0.43.3 setuptools", "T4", "2.5.1"),
    ],
)
def test_pins_steer_torch_in_one_resolution(lock, wanted, card, expected):
    assert (versions(lock(wanted, card), "torch"), lock.calls) == (expected, 1)


def test_a_constraint_on_an_absent_package_changes_nothing(lock):
    assert versions(lock("plain", "T4", pins="torch==2.4.1 transformers==5.27.1"), "plain") == "2.0"


def test_a_gpu_never_gets_a_cpu_build(lock):
    assert versions(lock("torch<2.14", "T4", links=["cpu"]), "torch") == "2.10.0"
    assert "CPU only" in refusal(lock, "torch==2.13.0+cpu", "T4").cause


def test_no_torch(lock):
    solution = lock("plain", reach=())
    assert (versions(solution, "plain"), solution.cuda, solution.torch_index, solution.notes) == (
        "2.0",
        None,
        None,
        (),
    )


def test_pytorchs_index_when_pypi_has_nothing_or_when_asked(lock):
    reach = ("cu121", "cu126")
    assert versions(lock("torch==2.10.0", "P100", reach=reach), "torch") == "2.10.0+cu126"
    assert lock("torch==2.10.0+cu126", "T4", reach=reach).torch_index == "cu126"
    assert versions(lock("torch", "P100", reach=reach, on_index=True), "torch") == "2.14.1+cu126"
    assert (
        versions(lock(f"{FIVE} transformers==5.0.0", "T4", reach=reach, cuda="12.1"), "torch")
        == "2.5.1+cu121"
    )
    error = refusal(lock, "torch==2.10.0", "P100")
    assert "cu126 cannot be reached" in error.cause
    assert "torch==2.7.1" in error.fix


@pytest.mark.parametrize(
    ("pins", "expected"),
    [
        ("peft==0.17.1", "2.14.1 0.51.0 4.57.6 0.17.1 1.16.0"),
        ("transformers<5", "2.14.1 0.51.0 4.57.6 0.21.3 1.16.0"),
        ("bitsandbytes==0.46.1", "2.10.0 0.46.1 5.27.1 0.22.0 1.16.0"),
        ("bitsandbytes==0.43.3", "2.5.1 0.43.3 4.57.6 0.21.3 1.15.0"),
        ("torch==2.4.1;python_version<'3'", "2.16.0 0.51.0 5.27.1 0.22.0 1.16.0"),
    ],
)
def test_unpinned_packages_give_way(lock, pins, expected):
    assert versions(lock(f"{FIVE} {pins}", "T4")) == expected


def test_indirect_packages_are_added_or_held(lock):
    solution = lock("torch==2.2.2 bitsandbytes==0.43.3", "T4")
    assert versions(solution, "numpy setuptools") == "1.26.4 2.0"
    assert noted(solution, "added") == {("setuptools", "triton-needs-setuptools")}
    assert ("numpy", "torch-numpy2") in noted(solution, "held-back")
    solution = lock("torch booster", "L4")
    assert (solution.cuda, noted(solution, "held-back")) == ("12.8", {("torch", "nvidia-two-majors")})


def test_an_upgrade_repairs_before_a_downgrade(lock):
    before = {"transformers": "4.51.3", "accelerate": "0.34.0", "torch": "2.4.1"}
    solution = lock("torch transformers==4.57.6 accelerate", "T4", keep=before)
    assert versions(solution, "torch accelerate") == "2.4.1 1.15.0"


@pytest.mark.parametrize(
    ("pins", "card", "target", "cause", "change"),
    [
        ("transformers==4.57.6 peft==0.22.0", "T4", {}, "[peft-silent-lora]", "to peft==0.21.3"),
        ("torch==2.4.1 transformers==5.27.1", "T4", {}, "turns PyTorch off", "to transformers==4.57.6"),
        ("torch==2.4.1 transformers==4.52.4", "T4", {}, "newer torch", "to transformers==4.57.6"),
        ("torch==2.4.1", "RTX 5090", {}, "no code for the RTX 5090", "to torch==2.8.0"),
        ("torch==2.16.0", "A100", {"driver": "535"}, "needs driver 580", "to torch==2.10.0"),
        ("torch==2.6.0 bitsandbytes==0.45.0", "T4", {}, "triton.ops", "to bitsandbytes==0.46.1"),
        ("torch>=2.6", "T4", {"cuda": "12.1"}, "No torch>=2.6 has a CUDA 12.1 build", 'to cuda = "12.4"'),
        ("torch==2.4.1 triton==3.1.0", "T4", {}, "No solution", "to triton==3.0.0"),
    ],
)
def test_refusals_name_the_nearest_set_and_it_works(lock, pins, card, target, cause, change):
    error = refusal(lock, f"{FIVE} {pins}", card, **target)
    assert cause in error.cause
    assert f"{change}.\n" in error.fix
    nearest = error.fix.partition("The nearest set that works: ")[2].partition("\n")[0]
    assert lock(nearest, card, driver=target.get("driver")).packages


def test_advice_never_reopens_a_vulnerability(lock):
    only_old = load_rules([{"id": "mine", "when": {"torch": ">=2.6"}, "cause": "It is too new."}])
    assert "nearest set" not in refusal(lock, "torch==2.6.0", "T4", only_old).fix
    assert ("torch", "torch-load-unsafe") in noted(lock("torch", "T4", only_old), "limit")


def test_a_repair_avoids_a_vulnerability_if_it_can(lock):
    rules = load_rules(
        [{"id": "mine", "when": {"transformers": ">=4.52", "bitsandbytes": ">=0.50"}, "cause": "No."}]
    )
    solution = lock("torch==2.4.1 transformers bitsandbytes", "T4", rules)
    assert versions(solution, "transformers bitsandbytes") == "4.57.6 0.46.1"


def test_no_such_cuda_or_package(lock):
    with pytest.raises(EnvbuildError, match=r"No torch build for CUDA 12\.5 exists"):
        lock(FIVE, "T4", cuda="12.5")
    assert "absent" in refusal(lock, "torch absent", "T4").cause


def test_waivers_own_rules_and_no_rules(lock):
    solution = lock(FIVE, "T4", load_rules(waived={"peft-silent-lora": "We set use_reentrant."}), cuda="12.1")
    assert versions(solution, "peft") == "0.22.0"
    assert next(note.text for note in solution.notes if note.kind == "waived").endswith(
        "We set use_reentrant."
    )
    solution = lock("plain", rules=load_rules([{"id": "mine", "when": {"plain": ">=2"}, "cause": "No."}]))
    assert (versions(solution, "plain"), noted(solution, "held-back")) == ("1.0", {("plain", "mine")})
    solution = lock(f"{FIVE} torch==2.4.1", "RTX 5090", Rules())
    assert (versions(solution, "torch transformers"), solution.notes) == ("2.4.1 5.27.1", ())


def test_newer_releases_are_judged_by_their_metadata(lock):
    solution = lock(FIVE, "H100", links=["future"])
    assert (versions(solution, "torch transformers"), solution.cuda) == ("2.17.0 5.30.0", "13.4")
    assert {package for package, _ in noted(solution, "not-yet-known")} == {"torch", "transformers"}
    assert versions(lock(FIVE, "H100", links=["future"], cuda="13.2"), "torch") == "2.16.0"
    assert versions(lock(FIVE, "H100", links=["future"], cuda="13.4"), "torch") == "2.17.0"
    assert versions(lock(FIVE, "V100", links=["future"]), "torch transformers") == "2.10.0 5.27.1"


@pytest.mark.stack
@pytest.mark.parametrize(
    ("card", "target", "torch"),
    [("T4", {"cuda": "12.1"}, "2.4.1"), ("P100", {}, "2.7.1"), ("A100", {"driver": "535"}, "2.10.0")],
)
def test_on_pypi(tmp_path, card, target, torch):
    def resolve(constraints, extra, index):
        assert index is None
        platform = ("--python-version=3.11", "--python-platform=x86_64-manylinux_2_36")
        return uv_compile(tmp_path, [*FIVE.split(), *extra], constraints, *platform)

    solution = solve(resolve, Requirements.of(FIVE.split(), Target(find_gpu(card), **target)), load_rules())
    assert versions(solution, "torch") == torch
    assert solution.packages["nvidia-cuda-runtime-cu12"].version.startswith(f"{solution.cuda}.")
