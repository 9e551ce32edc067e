"""The folder `images/NAME`: a lock, and a Docker build context that needs no envbuild."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import jinja2

from envbuild.image.plan import File, Plan
from envbuild.model import layout, lock_file
from envbuild.model.lock import Deb
from envbuild.model.wheel import Wheel
from envbuild.net.packages.mirrors import SNAPSHOT
from envbuild.net.packages.settings import TORCH_INDEX
from envbuild.oci import tar

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def quoted(text: str) -> str:
    """One line of text as a Dockerfile word, in which nothing is expanded."""
    return '"' + re.sub(r'([\\"$])', r"\\\1", text) + '"'


_TEMPLATES.filters["quoted"] = quoted


def context(plan: Plan) -> dict[str, bytes]:
    """Every generated file but the lock, by its path in the folder."""
    lock = plan.lock
    values = {
        "plan": plan,
        "layout": layout,
        "mark": lock_file.MARK,
        "torch_index": TORCH_INDEX,
        # The public base has no certificates yet, and every file is checked by its hash.
        "snapshot": SNAPSHOT.replace("https:", "http:"),
    }
    texts = {
        "Dockerfile": _TEMPLATES.get_template("Dockerfile.j2").render(values),
        "requirements.txt": lock_file.requirements(lock.wheels),
        ".gitattributes": "* -text linguist-generated\n",
    }
    if lock.debs:
        texts |= {
            "os/install.sh": _TEMPLATES.get_template("install.sh.j2").render(values),
            "os/debs.txt": "".join(
                f"{d.name} {d.version} {d.archive} {d.path} {d.seen} {d.sha256}\n" for d in lock.debs
            ),
        }
    for stage, wheels in _stages(plan).items():
        texts[f"python/{stage}/requirements.txt"] = lock_file.requirements(wheels)
    return {path: text.encode() for path, text in texts.items()} | {"files.tar": _tar(plan.files)}


def downloads(plan: Plan) -> dict[str, Wheel | Deb]:
    """Where in the context the Dockerfile looks for each file before it goes to the network."""
    wheels = {f"python/{stage}/{w.file}": w for stage, members in _stages(plan).items() for w in members}
    return {**wheels, **{f"os/{deb.sha256}.deb": deb for deb in plan.lock.debs}}


def _stages(plan: Plan) -> Mapping[str, Iterable[Wheel]]:
    return {"uv": [plan.lock.installer], **plan.stages}


def _tar(files: Mapping[str, File]) -> bytes:
    pieces: list[bytes] = []
    for path, file in files.items():
        owner = layout.owner_of(path)
        pieces += tar.member(
            tar.Entry(path[1:], tar.FILE, file.mode, len(file.data), "", owner, owner), [file.data]
        )
    return b"".join(pieces) + tar.END
