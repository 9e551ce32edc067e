"""The Dockerfile and the rest of a Docker build context that needs no envbuild."""

import re
from collections.abc import Mapping
from pathlib import Path

import jinja2

from envbuild.image.file import File
from envbuild.image.payload import ARCHIVE
from envbuild.image.plan import Plan
from envbuild.model import layout, lock_file
from envbuild.net.packages.channel import public_url
from envbuild.net.packages.mirrors import SNAPSHOT
from envbuild.net.packages.settings import TORCH_INDEX
from envbuild.oci import tar

_HERE = Path(__file__).parent
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_HERE / "templates"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def quoted(text: str) -> str:
    """One line of text as a Dockerfile word, in which nothing is expanded."""
    return '"' + re.sub(r'([\\"$])', r"\\\1", text) + '"'


_TEMPLATES.filters["quoted"] = quoted


def render(plan: Plan) -> dict[str, bytes]:
    """Every file of the context, by its path in the folder."""
    lock = plan.lock
    values = {
        "plan": plan,
        "layout": layout,
        "mark": lock_file.MARK,
        "torch_index": TORCH_INDEX,
        "conda_forge": public_url,
        # The public base has no certificates yet, and every file is checked by its hash.
        "snapshot": SNAPSHOT.replace("https:", "http:"),
    }
    texts = {
        "Dockerfile": _TEMPLATES.get_template("Dockerfile.j2").render(values),
        "requirements.txt": lock_file.requirements(lock.wheels),
    }
    if lock.debs:
        texts["os/install.sh"] = _TEMPLATES.get_template("install.sh.j2").render(values)
        texts["os/debs.txt"] = "".join(
            f"{deb.name} {deb.version} {deb.archive} {deb.path} {deb.seen} {deb.sha256}\n"
            for deb in lock.debs
        )
    if lock.interpreter:
        texts["interpreter/install.py"] = (_HERE / "templates/install_python.py").read_text("utf-8")
        texts["interpreter/prefix.py"] = (_HERE / "conda/prefix.py").read_text("utf-8")
        texts["interpreter/packages.txt"] = "".join(
            f"{package.path} {package.sha256}\n" for package in lock.interpreter
        )
    for folder, wheels in plan.context_wheels.items():
        texts[f"{folder}/requirements.txt"] = lock_file.requirements(wheels)
    return {path: text.encode() for path, text in texts.items()} | {ARCHIVE: _tar(plan.files)}


def _tar(files: Mapping[str, File]) -> bytes:
    pieces: list[bytes] = []
    for path, file in files.items():
        owner = layout.owner_of(path)
        entry = tar.Entry(path[1:], tar.FILE, file.mode, file.size, uid=owner, gid=owner)
        pieces += tar.member(entry, file.chunks())
    return b"".join(pieces) + tar.END
