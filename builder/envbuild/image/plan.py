"""One description of a profile's image. The Dockerfile and the native builder both follow it."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from envbuild.base.files import fingerprint
from envbuild.base.packages import is_nvidia_wheel
from envbuild.image.file import File
from envbuild.image.payload import Payload, find_payload
from envbuild.model.layout import DRIVER, SETTINGS, SUITE, SYSTEM_PATH, UID, VENV, WORKDIR, site_packages
from envbuild.model.lock import FORMAT_1_PAYLOAD, Lock, LockedFile
from envbuild.model.profile import Profile
from envbuild.model.profile.dump import dumps
from envbuild.model.suite_spec import spec_files
from envbuild.model.wheel import Wheel
from envbuild.oci.model import EPOCH_TEXT

LABEL = "io.envbuild.profile"

# With the two OS layers, Python, the venv and envbuild's files, an image has at most 39 layers.
MAX_OWN_LAYERS = 26
SHARED_LAYERS = 8
OWN_LAYER_BYTES = 4_000_000
# Among many wheels, those of middle size share some of the own layers, so that the small ones' stay small.
MANY_WHEELS, MIDDLE_LAYERS, MIDDLE_BYTES = 100, 12, 1_000_000


@dataclass(frozen=True)
class Plan:
    profile: Profile
    lock: Lock
    payload: Payload
    files: Mapping[str, File]
    """What envbuild adds last, by absolute path."""
    env: Mapping[str, str]
    labels: Mapping[str, str]

    @property
    def architecture(self) -> str:
        """As Debian and registries name it, such as amd64."""
        return self.profile.hardware.arch.debian

    @property
    def tag(self) -> str:
        return f"envbuild:{self.profile.name}"

    @property
    def site_packages(self) -> str:
        return site_packages(self.profile.python)

    @property
    def key(self) -> str:
        """Changes whenever anything that goes into the image does."""
        return fingerprint(self.files_key, self.settings)

    @cached_property
    def files_key(self) -> str:
        if self.lock.payload == FORMAT_1_PAYLOAD:  # The tags and records of such a lock carry this key.
            return fingerprint({path: (file.read().hex(), file.mode) for path, file in self.files.items()})
        return fingerprint({path: (file.sha256, file.mode) for path, file in self.files.items()})

    @property
    def settings(self) -> dict[str, Any]:
        """The `config` of the OCI image configuration."""
        return {
            "User": f"{UID}:{UID}",
            "Env": [f"{name}={value}" for name, value in self.env.items()],
            "Cmd": ["python"],
            "WorkingDir": WORKDIR,
            "Labels": dict(self.labels),
        }

    @property
    def base_reference(self) -> str:
        """What the Dockerfile starts from."""
        if self.profile.base and self.lock.image:
            return f"{self.profile.base.partition('@')[0]}@{self.lock.image.digest}"
        return f"debian:{self.profile.release.suite}-slim"

    @property
    def stages(self) -> dict[str, list[Wheel]]:
        """The wheels in the order they are installed: what changes least comes first."""
        stages: dict[str, list[Wheel]] = {"cuda": [], "torch": [], "packages": []}
        for wheel in self.lock.wheels:
            stages[_stage_of(wheel)].append(wheel)
        return {name: wheels for name, wheels in stages.items() if wheels}

    @property
    def context_wheels(self) -> dict[str, list[Wheel]]:
        """By the folder of Docker's build context that lists them."""
        stages = {"uv": [self.lock.installer], **self.stages}
        return {f"python/{stage}": wheels for stage, wheels in stages.items()}

    @property
    def context_downloads(self) -> dict[str, LockedFile]:
        """Where in that context the Dockerfile looks for each file before it goes to the network."""
        paths: dict[str, LockedFile] = {f"os/{deb.sha256}.deb": deb for deb in self.lock.debs}
        paths |= {f"interpreter/{package.file}": package for package in self.lock.interpreter}
        for folder, wheels in self.context_wheels.items():
            paths |= {f"{folder}/{wheel.file}": wheel for wheel in wheels}
        return paths

    @property
    def wheel_layers(self) -> list[list[Wheel]]:
        """A large wheel has its own layer. A small one goes by its name, so one change moves one layer."""
        ordered = [wheel for wheels in self.stages.values() for wheel in wheels]
        middle = MIDDLE_LAYERS if len(ordered) > MANY_WHEELS else 0
        largest = sorted(ordered, key=lambda wheel: -wheel.size)[: MAX_OWN_LAYERS - middle]
        alone = {wheel.name for wheel in largest if wheel.size >= OWN_LAYER_BYTES}
        shared: list[list[Wheel]] = [[] for _ in range(middle + SHARED_LAYERS)]
        for wheel in ordered:
            if wheel.name in alone:
                continue
            number = zlib.crc32(wheel.name.encode())
            if middle and wheel.size >= MIDDLE_BYTES:
                shared[number % middle].append(wheel)
            else:
                shared[middle + number % SHARED_LAYERS].append(wheel)
        return [[wheel] for wheel in ordered if wheel.name in alone] + [group for group in shared if group]


def _stage_of(wheel: Wheel) -> str:
    if is_nvidia_wheel(wheel.name) or wheel.name == "triton":
        return "cuda"
    return "torch" if wheel.name == "torch" else "packages"


def make_plan(profile: Profile, lock: Lock, lock_text: str) -> Plan:
    payload = find_payload(lock.payload, profile.name)
    contents = {
        SUITE: payload.suite,
        **{f"{site_packages(profile.python)}/{name}": data for name, data in payload.guards.items()},
        **spec_files(profile, lock.packages, lock.cuda, SETTINGS),
        f"{SETTINGS}/lock.toml": lock_text.encode(),
        f"{SETTINGS}/profile.toml": dumps(profile).encode(),
        # /etc/profile resets PATH in login shells.
        "/etc/profile.d/envbuild.sh": f'export PATH="{VENV}/bin:{DRIVER}/bin:$PATH"\n'.encode(),
    }
    files = {
        path: File.of(data, 0o755 if path == SUITE else 0o644) for path, data in sorted(contents.items())
    }
    standard = {
        "title": profile.name,
        "description": profile.description or f"{profile.name}, for {profile.hardware}",
        "version": fingerprint(lock_text)[:12],
        "created": EPOCH_TEXT,
    }
    labels = {LABEL: profile.name, f"{LABEL}.hardware": str(profile.hardware)}
    labels |= {f"org.opencontainers.image.{name}": value for name, value in standard.items()}
    return Plan(profile, lock, payload, files, _environment(profile, lock), labels)


def _environment(profile: Profile, lock: Lock) -> dict[str, str]:
    system = lock.image.search_path if lock.image else SYSTEM_PATH
    env = {"VIRTUAL_ENV": VENV, "LANG": "C.UTF-8"}
    paths = {"PATH": [f"{VENV}/bin", profile.env.get("PATH"), system]}
    if profile.hardware.gpu:
        paths["PATH"].insert(-1, f"{DRIVER}/bin")
        for name in ("LD_LIBRARY_PATH", "LIBRARY_PATH"):
            paths[name] = [profile.env.get(name), f"{DRIVER}/lib64"]
        paths["LD_LIBRARY_PATH"].append(lock.image.library_path if lock.image else None)
        env |= {"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "compute,utility"}
        if lock.cuda:  # The major alone: any driver of a major runs all its minor versions.
            env["NVIDIA_REQUIRE_CUDA"] = f"cuda>={lock.cuda.partition('.')[0]}.0"
    joined = {name: ":".join(filter(None, parts)) for name, parts in paths.items()}
    return dict(sorted((env | dict(profile.env) | joined).items()))
