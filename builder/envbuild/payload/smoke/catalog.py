"""Every check: its id, the function that runs it, what it imports, and whom its failure blames."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from . import gaps, inventory
from .gaps import Gap
from .inventory import JOB_STACK, KERNEL_STACK
from .spec import Spec

_FOUR_BIT = ("nf4", "nf4-double", "fp4", "fp4-double")
_PLAIN_STACK = ("torch", "transformers")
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
    uses: tuple[str, ...] = ()  # Features that an old release may lack
    gap: Gap | None = None  # Why the installed versions cannot run it


PROBE = Check(
    "host.driver",
    "driver:probe",
    needs=(),
    blames=("driver",),
    fix="See whether nvidia-smi works. After a driver update, reboot so that its library and module agree.",
)


def for_cpu(spec: Spec, present: set[str]) -> list[Check]:
    if "torch" not in spec.packages:  # Only a lock of a stack can say that bitsandbytes is not wanted.
        present = present.union(KERNEL_STACK)
    jobs = _offered(_jobs(), present)
    checks = [*_imports(), *_host("hardware"), *_kernels(), *jobs, *_plain_jobs(jobs)]
    if spec.packages:
        arguments = (spec.packages, spec.requires)
        locked = Check("packages.installed", "packages:are_installed", arguments, (), (), _REINSTALL)
        checks = [locked, *checks]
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
    return _offered(checks, present, on_gpu=True)


def for_gpu_pair(present: set[str]) -> list[Check]:
    trainer = _job("devices.trainer", "jobs:two_gpus_visible", uses=(gaps.LORA_4BIT,))
    return _offered([trainer, *_two_ranks()], present, on_gpu=True)


def scripts(spec: Spec) -> list[Check]:
    checks: dict[str, Check] = {}
    for number, path in enumerate(spec.scripts, 1):
        name = f"script.{Path(path).stem}"
        name = f"{name}-{number}" if name in checks else name
        checks[name] = Check(name, "script:run", (path,), (), ("user-code",), f"Run {path} to see more.")
    return list(checks.values())


def _offered(checks: list[Check], present: set[str], on_gpu: bool = False) -> list[Check]:
    """torch is always needed. The rest are tested where they are locked or installed."""
    offered = [check for check in checks if set(check.needs) <= present | {"torch"}]
    return [replace(check, gap=gaps.find(check.uses, inventory.stack(), on_gpu)) for check in offered]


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
    def of_kind(kind: str, stage: str, function: str, *arguments: str) -> Check:
        uses = (gaps.KERNELS, gaps.FP4) if kind.startswith("fp4") else (gaps.KERNELS,)
        return Check(f"kernel.{kind}.{stage}", function, arguments, uses=uses)

    checks = [Check("kernel.library", "library:is_loaded", uses=(gaps.KERNELS,))]
    checks += [of_kind(kind, "quantize", "quantize:four_bit", kind) for kind in _FOUR_BIT]
    checks.append(of_kind("int8", "quantize", "quantize:eight_bit"))
    for kind in (*_FOUR_BIT, "int8"):
        for stage in ("forward", "backward", "after-eval", "eval"):
            checks.append(of_kind(kind, stage, f"layers:{stage.replace('-', '_')}", kind))
    optimizers = {"adam-8bit": "Adam8bit", "paged-adamw-8bit": "PagedAdamW8bit", "paged-adamw": "PagedAdamW"}
    for key, name in optimizers.items():
        checks.append(
            Check(f"optimizer.{key}", "optimizers:steps", (name,), uses=(gaps.KERNELS, gaps.OPTIMIZERS))
        )
    return checks


def _job(
    name: str, function: str, *arguments: Any, needs: tuple[str, ...] = JOB_STACK, uses: tuple[str, ...] = ()
) -> Check:
    suspects = ("transformers", "peft", "bitsandbytes" if "bitsandbytes" in needs else "accelerate")
    blames = tuple(package for package in suspects if package in needs)
    fix = "Use the versions of a shipped profile. `envbuild doctor` names known conflicts."
    if "bitsandbytes" in needs:
        uses = (gaps.KERNELS, gaps.QUANTIZED_MODELS, *uses)
    return Check(name, function, arguments, needs, blames, fix, uses=uses)


def _inference(name: str, bits: int, *uses: str) -> Check:
    return _job(f"job.{name}-{bits}bit", f"inference:{name}", bits, needs=_MODEL_STACK, uses=uses)


def _jobs() -> list[Check]:
    return [
        _job("job.classifier", "jobs:classifier", uses=(gaps.LORA_4BIT,)),
        _job("job.classifier-amp", "jobs:classifier_amp", uses=(gaps.LORA_4BIT,)),
        _job("job.causal", "jobs:causal", uses=(gaps.LORA_4BIT,)),
        _job("job.new-head-8bit", "jobs:new_head_8bit", uses=(gaps.OPTIMIZERS,)),
        _job("job.resume", "jobs:resume", uses=(gaps.LORA_4BIT,)),
        _job("job.resume-weights", "jobs:resume_weights", uses=(gaps.LORA_4BIT, gaps.MODEL_CHECKPOINTS)),
        _inference("generate", 4),
        _inference("generate", 8, gaps.MODELS_8BIT),
        _inference("reload", 4, gaps.SAVING_4BIT),
        _inference("reload", 8, gaps.MODELS_8BIT, gaps.RELOADING_8BIT),
        _job("job.load-pickle", "inference:load_pickle", needs=_PLAIN_STACK),
    ]


def _plain_jobs(jobs: list[Check]) -> list[Check]:
    """A stand-in without quantization for each of these jobs that will not run."""
    trainer = (*_PLAIN_STACK, "accelerate")
    stand_ins = [
        ("job.generate-4bit", _job("job.plain-generate", "plain:generate", needs=_PLAIN_STACK)),
        ("job.causal", _job("job.plain-train", "plain:train", needs=trainer)),
        ("job.resume", _job("job.plain-resume", "plain:resume", needs=trainer)),
        ("job.causal", _job("job.plain-lora", "plain:lora", needs=(*trainer, "peft"))),
    ]
    running = {job.id for job in jobs if job.gap is None}
    return [check for original, check in stand_ins if original not in running]


def _two_ranks() -> list[Check]:
    """These leave their workers in a process group, so they come last."""
    fix = "Ranks need loopback and shared memory (docker run --shm-size). NCCL_DEBUG=INFO tells more on GPUs."
    return [
        Check(
            "devices.ddp", "ddp:layers", blames=("system", "torch"), fix=fix, ranks=2, uses=(gaps.KERNELS,)
        ),
        replace(_job("devices.ddp-trainer", "jobs:two_ranks", uses=(gaps.LORA_4BIT,)), ranks=2),
    ]
