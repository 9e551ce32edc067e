"""NVIDIA cards, and which compiled code each can run."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

from envbuild.base.errors import UsageError, suggest
from envbuild.compat.tables import numbers, table

# Brands, form factors, memory sizes and editions: none of them changes the chip's architecture.
_NOISE = re.compile(
    r"\bmig\b.*|\b(?:nvidia|tesla|geforce|grid|quadro|laptop|mobile|gpu|generation|blackwell|server|workstation"
    r"|edition|with|max q|design|active|sff|pcie?|sxm\d*|dgxs|nvl|hbm\w*|pg\d+|\d+ ?gi?b|\d{1,2}[cq]|ac|v2)\b"
)
_VARIANT = re.compile(r"(?:ti|super|d)+$")
_CAPABILITY = re.compile(r"(?:sm[ _-]?(\d{1,2})|(\d{1,2})\.)(\d)")
_OTHER_MAKERS = {
    "AMD": r"\b(?:amd|radeon|instinct|rocm|firepro|vega|[cr]dna|gfx\d|mi ?\d{1,3}|rx ?\d{3}|[wr][5-9]\d00)",
    "Intel": r"\b(?:intel|arc|iris|gaudi|habana|xpu|pvc|vecchio|(?:max|flex) ?1\d\d|[ab][357][1578]0\b)",
}
# Jetson chips take only machine code that was compiled for them, and no other chip takes theirs.
_JETSON = {53, 62, 72, 87, 101}


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]
    first_driver: str | None = None
    last_driver: str | None = None

    @property
    def sm(self) -> int:
        return self.capability[0] * 10 + self.capability[1]

    @property
    def native_bf16(self) -> bool:
        return self.capability >= (8, 0)

    def runs_sass(self, sm: int, suffix: str = "") -> bool:
        """Machine code runs on later chips of its own major version; `a` code on its own chip alone."""
        if suffix == "a" or _JETSON & {sm, self.sm}:
            return sm == self.sm
        return sm // 10 == self.capability[0] and sm <= self.sm

    def runs_ptx(self, sm: int, suffix: str = "") -> bool:
        """Plain PTX compiles for any later chip, if the driver is as new as the toolkit that made it."""
        return self.runs_sass(sm, suffix) if suffix else sm <= self.sm

    def runs_any(self, sass: Iterable[int]) -> bool:
        return any(map(self.runs_sass, sass))

    def __str__(self) -> str:
        return self.name if self.name.startswith("sm_") else f"{self.name} (sm_{self.sm})"


@cache
def known_gpus() -> tuple[Gpu, ...]:
    gpus = []
    for family in table("gpus")["family"]:
        major, minor = numbers(family["capability"])
        drivers = family.get("driver"), family.get("last_driver")
        gpus += [Gpu(card, (major, minor), *drivers) for card in family["cards"]]
    return tuple(gpus)


def _key(name: str) -> str:
    words = re.sub(r"[\W_]+", " ", name.casefold())
    words = re.sub(r"^(?:nvidia|tesla|geforce)+", "", words)
    words = re.sub(r"quadro(?= ?rtx)", "q", words)  # A Quadro RTX is not a GeForce RTX.
    return _VARIANT.sub("", _NOISE.sub("", words).replace(" ", ""))


def find_gpu(text: str) -> Gpu:
    """The card for a name as people or nvidia-smi write it, or for a capability such as 'sm_86' or '8.6'."""
    if match := _CAPABILITY.fullmatch(text.strip().casefold()):
        capability = int(match[1] or match[2]), int(match[3])
        name = f"sm_{capability[0]}{capability[1]}"
        like = next((gpu for gpu in known_gpus() if gpu.capability == capability), Gpu(name, capability))
        return replace(like, name=name)
    by_key = {_key(gpu.name): gpu for gpu in known_gpus()}
    key = _key(text)
    for prefix in ("", "rtx", "gtx"):
        if gpu := by_key.get(prefix + key):
            return gpu
    for maker, names in _OTHER_MAKERS.items():
        if re.search(names, re.sub(r"[\W_]+", " ", text.casefold())):
            raise UsageError(
                f"{text!r} is an {maker} GPU. AMD and Intel GPUs are out of scope: envbuild is for NVIDIA's.",
                "Name an NVIDIA card, or leave out the GPU for a profile that runs on the CPU.",
            )
    brandless = re.sub(r"(?i)\b(?:nvidia|tesla|geforce)\b", "", text).strip()
    raise UsageError(
        f"Unknown GPU {text!r}.",
        f"{suggest(brandless, (gpu.name for gpu in known_gpus()))} For a card that is not listed, give its "
        "compute capability, such as 'sm_86' (`nvidia-smi --query-gpu=compute_cap --format=csv` prints 8.6).",
    )
