"""Which prebuilt image belongs to a plan: its tags, and the digest that is recorded beside the lock."""

from dataclasses import dataclass
from pathlib import Path

from envbuild.base import files, locations, tomlfile
from envbuild.image.native.source import FORMAT_KEY
from envbuild.image.plan import Plan
from envbuild.model.lock_file import MARK
from envbuild.oci.model import DIGEST, Image
from envbuild.oci.store import LayerStore

FORMAT = 1
RECORD = "image.toml"

_MAX_BYTES = 16 << 10
_ORIGINS = ("built", "pulled")
_FIX = "Restore the file from version control, or delete it."


@dataclass(frozen=True)
class Record:
    digest: str
    origin: str
    """`built` from the lock, or `pulled` and taken on trust."""


def inputs_key(plan: Plan) -> str:
    """Changes with the lock, the profile and the format of layers."""
    return files.fingerprint(plan.key, FORMAT_KEY)[:16]


def key_tag(plan: Plan) -> str:
    return f"{plan.profile.name}-{inputs_key(plan)}"


def record_path(plan: Plan) -> Path:
    return locations.outputs(plan.profile.name) / RECORD


def recorded(plan: Plan) -> Record | None:
    """The record for these very inputs. One for other inputs says nothing about this image."""
    for folder in locations.lock_folders(plan.profile.name):
        if not (folder / RECORD).exists():
            continue
        file = tomlfile.read(folder / RECORD, _MAX_BYTES, fix=_FIX)
        data = file.data
        whole = DIGEST.fullmatch(str(data.get("digest"))) and data.get("origin") in _ORIGINS
        if data.get("format") != FORMAT or "inputs" not in data or not whole:
            raise file.error(f"this is not an image record of format {FORMAT}.", _FIX)
        if data["inputs"] == inputs_key(plan):
            return Record(data["digest"], data["origin"])
    return None


def write_record(plan: Plan, record: Record) -> None:
    import tomlkit

    text = f"# {MARK}. For these inputs, a pulled image must have this digest.\n"
    text += tomlkit.dumps({"format": FORMAT, "inputs": inputs_key(plan), **vars(record)})
    if not files.holds(record_path(plan), text.encode()):
        files.write(record_path(plan), text.encode())


def pulled_before(plan: Plan, store: LayerStore) -> Image | None:
    record = recorded(plan)
    return store.image(record.digest) if record else None
