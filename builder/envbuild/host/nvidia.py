"""The host's NVIDIA devices, and the driver's libraries that go with them."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from envbuild.base.errors import UsageError
from envbuild.compat import Gpu, find_gpu
from envbuild.model.layout import DRIVER

# What the NVIDIA Container Toolkit gives a container for `compute,utility`, and WSL's bridge.
_LIBRARY = re.compile(
    r"lib(cuda|cudadebugger|dxcore|nvidia-(ml|cfg|ptxjitcompiler|fatbinaryloader|allocator|compiler|"
    r"gpucomp|nvvm\d*|tileiras|pkcs11[\w-]*))\.so[\d.]*"
)
# Kaggle and GKE, Colab, and WSL keep the driver where the linker's cache may not look.
FOLDERS = (f"{DRIVER}/lib64", "/usr/lib64-nvidia", "/usr/lib/wsl/lib", "/run/opengl-driver/lib")
_WSL_DRIVERS = Path("/usr/lib/wsl/drivers")


def has_gpu() -> bool:
    has_device = any(Path("/dev").glob("nvidia[0-9]*")) or Path("/dev/dxg").exists()
    return has_device and bool(libraries())


def devices() -> list[Path]:
    # The driver makes this device on first use, through a set-uid helper that a sandbox cannot run.
    helper = shutil.which("nvidia-modprobe")
    if helper and not Path("/dev/nvidia-uvm").exists():
        subprocess.run([helper, "--unified-memory", "--create-nvidia-device-file=0"], check=False)
    return sorted([*Path("/dev").glob("nvidia*"), *Path("/dev").glob("dxg")])


def libraries() -> dict[str, Path]:
    """The driver's libraries, by each name that a program may ask for."""
    folders = [*_cached_folders(), *map(Path, FOLDERS)]
    # Toolkits hold a stub libcuda.so, but only a driver has libcuda.so.1.
    folder = next((folder for folder in folders if (folder / "libcuda.so.1").exists()), None)
    if folder is None:
        return {}
    driver = (folder / "libcuda.so.1").resolve()
    found = {
        path.name: path.resolve()
        for place in (driver.parent, folder)
        for path in place.iterdir()
        if _LIBRARY.fullmatch(path.name) and path.exists()
    }
    return found | {"libcuda.so": driver}  # Older tritons link with -lcuda.


def driver_store() -> list[Path]:
    """On WSL2, libcuda.so.1 only passes calls on to the real driver, which it finds here."""
    return [_WSL_DRIVERS] if _WSL_DRIVERS.is_dir() else []


def tools() -> dict[str, Path]:
    elsewhere = f"{DRIVER}/bin:/opt/bin:/usr/lib/wsl/lib"
    found = shutil.which("nvidia-smi") or shutil.which("nvidia-smi", path=elsewhere)
    return {"nvidia-smi": Path(found).resolve()} if found else {}


class Card(NamedTuple):
    name: str
    driver: str
    capability: str = ""
    uuid: str = ""

    def gpu(self) -> Gpu:
        """A card that the tables do not name is known by its compute capability. Raises UsageError."""
        try:
            return find_gpu(self.name)
        except UsageError:
            if not self.capability:
                raise
        return find_gpu(self.capability)


def cards() -> tuple[list[Card], str]:
    """The cards that nvidia-smi lists, and what it said if it failed."""
    program = tools().get("nvidia-smi")
    if program is None:
        return [], ""
    for fields in ("name,driver_version,compute_cap,uuid", "name,driver_version"):  # The last for old drivers
        query = [str(program), f"--query-gpu={fields}", "--format=csv,noheader"]
        try:
            done = subprocess.run(query, capture_output=True, text=True, errors="replace", timeout=30)
        except subprocess.TimeoutExpired:
            return [], "nvidia-smi hangs: it couldn't communicate with the NVIDIA driver."
        rows = [line.split(",")[:4] for line in done.stdout.splitlines() if "," in line]
        if rows and not done.returncode:
            return [Card(*map(str.strip, row)) for row in rows], ""
    return [], done.stdout + done.stderr


def visible(listed: list[Card]) -> list[Card]:
    """Those that CUDA_VISIBLE_DEVICES selects, by number or UUID. As for CUDA, it ends at a wrong entry."""
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return listed
    chosen = []
    for word in map(str.strip, os.environ["CUDA_VISIBLE_DEVICES"].split(",")):
        named = [card for number, card in enumerate(listed) if word == str(number)]
        if word.startswith(("GPU-", "MIG-")):  # A slice has a UUID of its own, which is not listed.
            named = [card for card in listed if card.uuid.startswith(word)] or listed
        if not named:
            break
        chosen.append(named[0])
    return chosen


def _cached_folders() -> list[Path]:
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin:/usr/bin")
    if not ldconfig:
        return []
    listing = subprocess.run([ldconfig, "-p"], capture_output=True, text=True, check=False).stdout
    return [Path(path).parent for path in re.findall(r"libcuda\.so\.1 \(.*64.*\) => (.+)", listing)]
