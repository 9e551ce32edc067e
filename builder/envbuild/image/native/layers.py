"""The layers of an image. A no-op build only lists them, so their heavy imports wait until they write."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from envbuild.base.files import fingerprint
from envbuild.compat.platforms import Arch, Release
from envbuild.image.file import File
from envbuild.image.native.source import FORMAT_KEY, LayerSource
from envbuild.image.plan import Plan
from envbuild.model import layout
from envbuild.model.conda_package import CondaPackage
from envbuild.model.lock import FORMAT_1_PAYLOAD, Deb, LockedFile
from envbuild.model.wheel import Wheel
from envbuild.oci.tar import FILE

if TYPE_CHECKING:
    from envbuild.image.native.tools import Tools
    from envbuild.oci.writer import LayerWriter


def layers_of(plan: Plan) -> list[LayerSource]:
    """The layers that envbuild makes, lowest first. Those of a profile's own base are not among them."""
    lock, arch = plan.lock, plan.profile.hardware.arch
    layers: list[LayerSource] = [base_layer(lock.base, plan.profile.release, arch)] if lock.base else []
    if lock.extras:
        release = plan.profile.release
        key = fingerprint(layers[0].key, _hashes(lock.extras))
        if lock.payload == FORMAT_1_PAYLOAD:  # The digests of such a lock are those without the scripts.
            layers.append(DebianLayer("apt packages", key, lock.extras, release, arch, is_base=False))
        else:
            layers.append(
                AptLayer("apt packages", fingerprint(key, "scripts"), lock.extras, release, arch, False)
            )
    if lock.interpreter:
        layers.append(python_layer(lock.interpreter, arch))

    # Bytecode depends on the interpreter alone, so other OS updates leave the upper layers alone.
    debians = [deb for deb in lock.base if f"python{plan.profile.python}" in deb.name]
    interpreter = _hashes(lock.interpreter or debians)
    python_key = fingerprint(FORMAT_KEY, lock.image.digest if lock.image else interpreter)
    layers.append(VenvLayer("venv", fingerprint(python_key, "venv"), (), on_own_base=bool(lock.image)))
    for wheels in plan.wheel_layers:
        name = " ".join(f"{wheel.name}=={wheel.version}" for wheel in wheels)
        layers.append(WheelLayer(name, fingerprint(python_key, name, _hashes(wheels)), wheels, python_key))
    key = fingerprint(python_key, plan.files_key)
    return [*layers, FileLayer("smoke suite, guards and lock", key, (), plan.files)]


def base_layer(debs: Sequence[Deb], release: Release, arch: Arch) -> LayerSource:
    return DebianLayer("Debian", fingerprint(FORMAT_KEY, _hashes(debs)), debs, release, arch, is_base=True)


def python_layer(packages: Sequence[CondaPackage], arch: Arch) -> LayerSource:
    return PythonLayer("Python", fingerprint(FORMAT_KEY, "python", _hashes(packages)), packages, arch)


def _hashes(downloads: Sequence[LockedFile]) -> list[str]:
    return [file.sha256 for file in downloads]


@dataclass(frozen=True)
class DebianLayer(LayerSource):
    downloads: Sequence[Deb]
    release: Release
    arch: Arch
    is_base: bool

    is_system = True

    def write(self, writer: "LayerWriter", tools: "Tools") -> None:
        from envbuild.image.native.debian import install_debs

        install_debs(self.downloads, self.release, self.arch, self.is_base, writer, tools)


class AptLayer(DebianLayer):
    def write(self, writer: "LayerWriter", tools: "Tools") -> None:
        from envbuild.image.native.debian import install_with_scripts

        install_with_scripts(self.downloads, self.release, self.arch, writer, tools)


@dataclass(frozen=True)
class PythonLayer(LayerSource):
    downloads: Sequence[CondaPackage]
    arch: Arch

    is_system = True

    def write(self, writer: "LayerWriter", tools: "Tools") -> None:
        from envbuild.image.native.conda import install_python

        install_python(self.downloads, self.arch, writer, tools)


@dataclass(frozen=True)
class VenvLayer(LayerSource):
    on_own_base: bool

    def write(self, writer: "LayerWriter", tools: "Tools") -> None:
        from envbuild.image.native.configure import configure_own_base
        from envbuild.oci.tree import follow_in

        root, system = tools.python_root(), tools.system
        if self.on_own_base:
            configure_own_base(writer, root)
        _enter_venv(writer)
        venv, python = layout.VENV[1:], f"python{tools.python}"
        home = posixpath.dirname(system.python)
        settings = f"home = {home}\ninclude-system-site-packages = false\nversion = {system.python_version}\n"
        writer.file(f"{venv}/pyvenv.cfg", settings.encode())
        writer.directory(layout.site_packages(tools.python)[1:])
        writer.symlink(f"{venv}/lib64", "lib")
        writer.symlink(f"{venv}/bin/{python}", system.python)
        for name in ("python", "python3"):
            writer.symlink(f"{venv}/bin/{name}", python)
        template = root / follow_in(root, f"{home}/../lib/{python}/venv/scripts/common/activate")
        if template.is_file():
            values = {"DIR": layout.VENV, "BIN_NAME": "bin", "PROMPT": "venv"}
            text = template.read_text("utf-8")
            text = re.sub(r"__VENV_(DIR|BIN_NAME|PROMPT)__", lambda match: values[match[1]], text)
            writer.file(f"{venv}/bin/activate", text.encode())


@dataclass(frozen=True)
class WheelLayer(LayerSource):
    downloads: Sequence[Wheel]
    python_key: str

    def write(self, writer: "LayerWriter", tools: "Tools") -> None:
        from envbuild.image.native.wheels import install_wheel

        _enter_venv(writer)
        # When one wheel of a shared layer changes, the others are not compiled again.
        is_shared = len(self.downloads) > 1
        bytecode = tools.bytecode(self.download_bytes, self.python_key if is_shared else None)
        splicers = tools.workers.ranked(self.download_bytes)
        for wheel in self.downloads:
            path = tools.downloads[wheel.sha256].result()
            splicers.submit(
                install_wheel, wheel, path, tools.python, writer, bytecode, tools.advance
            ).result()
            bytecode.end_batch()
        bytecode.write(writer)


@dataclass(frozen=True)
class FileLayer(LayerSource):
    files: Mapping[str, File]
    """By absolute path. Modules in site-packages get their bytecode."""

    def write(self, writer: "LayerWriter", tools: "Tools") -> None:
        _enter_venv(writer)
        bytecode = tools.bytecode()
        for path, file in self.files.items():
            writer.owner = layout.owner_of(path)
            writer.add(writer.entry(path[1:], FILE, file.mode, file.size), file.chunks())
            if path.startswith(layout.site_packages(tools.python)) and bytecode.wants(path, file.size):
                bytecode.add(path[1:], file.read())
        writer.owner = layout.UID
        bytecode.write(writer)


def _enter_venv(writer: "LayerWriter") -> None:
    """Writes the venv's parent as root's. What follows belongs to the image's user."""
    writer.directory(posixpath.dirname(layout.VENV[1:]))
    writer.owner = layout.UID
