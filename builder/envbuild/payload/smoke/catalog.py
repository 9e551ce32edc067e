"""Every check: its id, the function that runs it, what it imports, and whom its failure blames."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .inventory import JOB_STACK, KERNEL_STACK
from .spec import Spec

_FOUR_BIT = ("nf4", "nf4-double", "fp4", "fp4-double")
_MODEL_STACK = (*KERNEL_STACK, "transformers", "accelerate")
_REINSTALL = "Reinstall from the lock. `envbuild doctor` names the versions that conflict."


@dataclass(frozen=True)
class Check:
    id: str
    function: str  # module:function, under checks/
    arguments: tuple[Any, ...] = ()
    needs: tuple[str, ...] = KERNEL_STACK
    blames: tuple[str, ...] = ("bitsandbytes", "torch")
    fix: str = "Use the torch and bitsandbytes of a shipped profile. `envbuild doctor` names known conflicts."
    ranks: int = 1


PROBE = Check(
    "host.driver",
    "driver:probe",
    needs=(),
    blames=("driver",),
    fix="See whether nvidia-smi works. After a driver update, reboot so that its library and module agree.",
)


def for_cpu(spec: Spec, present: set[str]) -> list[Check]:
    checks = [*_imports(), *_host("hardware"), *_kernels(), *_jobs()]
    if spec.packages:
        arguments = (spec.packages, spec.requires)
        locked = Check("packages.installed", "packages:are_installed", arguments, (), (), _REINSTALL)
        others = replace(locked, id="packages.import", function="packages:others_import")
        others = replace(others, arguments=(spec.packages, spec.requires, spec.imports))
        checks = [locked, *checks, others]
    return _offered([*checks, *_two_ranks()], present)


def for_gpu(present: set[str]) -> list[Check]:
    torch, *others = _imports()
    driver = replace(PROBE, function="host:driver", needs=("torch",))
    triton = Check(
        "kernel.triton",
        "triton_kernel:compiles",
        needs=("torch", "triton"),
        blames=("triton", "system"),
        fix="triton needs a C compiler, Python.h and the driver's libcuda.so.1 at run time.",
    )
    checks = [torch, driver, *_host("gpu", "driver"), *others, *_kernels(), triton, *_jobs()]
    return _offered(checks, present)


def for_gpu_pair(present: set[str]) -> list[Check]:
    trainer = _job("devices.trainer", "jobs:two_gpus_visible")
    return _offered([trainer, *_two_ranks()], present)


def scripts(spec: Spec) -> list[Check]:
    checks: dict[str, Check] = {}
    for number, path in enumerate(spec.scripts, 1):
        name = f"script.{Path(path).stem}"
        name = f"{name}-{number}" if name in checks else name
        checks[name] = Check(name, "script:run", (path,), (), ("user-code",), f"Run {path} to see more.")
    return list(checks.values())


def _offered(checks: list[Check], present: set[str]) -> list[Check]:
    """torch and bitsandbytes are always needed. The rest are tested where they are locked or installed."""
    return [check for check in checks if set(check.needs) <= present.union(KERNEL_STACK)]


def _imports() -> list[Check]:
    checks = []
    for name in JOB_STACK:
        needs = ("torch",) if name == "torch" else ("torch", name)
        checks.append(Check(f"import.{name}", "stack:imports", (name,), needs, (name,), _REINSTALL))
    return checks


def _host(*blames: str) -> list[Check]:
    fix = (
        "Plain torch fails here, so no other package is at fault. Read the kernel log (a GPU's Xid lines), "
        "check that memory is free, run a memory test, or try another machine."
    )
    names = ("matmul", "reduction", "backward", "copy")
    return [Check(f"host.{name}", f"host:{name}", (), ("torch",), blames, fix) for name in names]


def _kernels() -> list[Check]:
    checks = [Check("kernel.library", "library:is_loaded")]
    checks += [Check(f"kernel.{kind}.quantize", "quantize:four_bit", (kind,)) for kind in _FOUR_BIT]
    checks.append(Check("kernel.int8.quantize", "quantize:eight_bit"))
    for kind in (*_FOUR_BIT, "int8"):
        for stage in ("forward", "backward", "after-eval", "eval"):
            checks.append(Check(f"kernel.{kind}.{stage}", f"layers:{stage.replace('-', '_')}", (kind,)))
    optimizers = {"adam-8bit": "Adam8bit", "paged-adamw-8bit": "PagedAdamW8bit", "paged-adamw": "PagedAdamW"}
    checks += [Check(f"optimizer.{key}", "optimizers:steps", (name,)) for key, name in optimizers.items()]
    return checks


def _job(name: str, function: str, *arguments: Any, needs: tuple[str, ...] = JOB_STACK) -> Check:
    blames = tuple(package for package in ("transformers", "peft", "bitsandbytes") if package in needs)
    fix = "Use the versions of a shipped profile. `envbuild doctor` names known conflicts."
    return Check(name, function, arguments, needs, blames, fix)


def _jobs() -> list[Check]:
    return [
        _job("job.classifier", "jobs:classifier"),
        _job("job.classifier-amp", "jobs:classifier_amp"),
        _job("job.causal", "jobs:causal"),
        _job("job.new-head-8bit", "jobs:new_head_8bit"),
        _job("job.resume", "jobs:resume"),
        _job("job.resume-weights", "jobs:resume_weights"),
        *(_job(f"job.generate-{bits}bit", "inference:generate", bits, needs=_MODEL_STACK) for bits in (4, 8)),
        *(_job(f"job.reload-{bits}bit", "inference:reload", bits, needs=_MODEL_STACK) for bits in (4, 8)),
        _job("job.load-pickle", "inference:load_pickle", needs=_MODEL_STACK),
    ]


def _two_ranks() -> list[Check]:
    """These leave their workers in a process group, so they come last."""
    fix = "Ranks need loopback and shared memory (docker run --shm-size). NCCL_DEBUG=INFO tells more on GPUs."
    return [
        Check("devices.ddp", "ddp:layers", blames=("system", "torch"), fix=fix, ranks=2),
        replace(_job("devices.ddp-trainer", "jobs:two_ranks"), ranks=2),
    ]
