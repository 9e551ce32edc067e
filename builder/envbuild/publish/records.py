"""Which prebuilt image belongs to a plan: its tags, and the digest that is recorded beside the lock."""

from dataclasses import dataclass
from pathlib import Path

from envbuild.base import config, files, locations, tomlfile
from envbuild.base.errors import UsageError
from envbuild.base.progress import SILENT
from envbuild.image.native import build as native
from envbuild.image.plan import Plan
from envbuild.model.lock_file import MARK
from envbuild.oci.model import DIGEST, Image
from envbuild.oci.reference import Reference
from envbuild.oci.store import LayerStore

FORMAT = 1
RECORD = "image.toml"
DEFAULT_REPOSITORY = "envbuild"

_MAX_BYTES = 16 << 10
_ORIGINS = ("built", "pulled")
_FIX = "Restore the file from version control, or delete it."


@dataclass(frozen=True)
class Record:
    digest: str
    origin: str
    """`built` from the lock, or `pulled` and taken on trust."""


def inputs_key(plan: Plan) -> str:
    """Changes with the lock, the profile, and the parts of envbuild that make or go into the image."""
    return files.fingerprint(plan.key, native.builder_version())[:16]


def key_tag(plan: Plan) -> str:
    return f"{plan.profile.name}-{inputs_key(plan)}"


def record_path(plan: Plan) -> Path:
    return locations.outputs(plan.profile.name) / RECORD


def recorded(plan: Plan) -> Record | None:
    """The record for these very inputs. One for other inputs says nothing about this image."""
    for path in (record_path(plan), locations.shipped("images") / plan.profile.name / RECORD):
        if not path.exists():
            continue
        try:
            file = tomlfile.read(path, _MAX_BYTES)
        except UsageError as error:
            raise UsageError(error.cause, _FIX) from None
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


def built_before(plan: Plan, store: LayerStore) -> Image | None:
    whole = all(store.find(spec.key) for spec in native.layer_specs(plan))
    whole = whole and (plan.lock.image is None or store.image(plan.lock.image.digest) is not None)
    return native.build(plan, store, SILENT) if whole else None


def configured_registry() -> Reference | None:
    text, source = config.setting("registry", "repository")
    try:
        reference = Reference.parse(text, DEFAULT_REPOSITORY) if text else None
    except UsageError as error:
        raise UsageError(f"{source}: {error.cause}", error.fix) from None
    if reference and reference.version:
        raise UsageError(f"{source}: {reference} names one image.", f"Name its repository: {reference.name}")
    return reference


def chosen_registry(text: str | None) -> Reference:
    reference = configured_registry() if text is None else Reference.parse(text, DEFAULT_REPOSITORY)
    if reference is None:
        fix = f"Give one, as in ghcr.io/acme/images, or set it in ENVBUILD_REGISTRY or {config.path()}."
        raise UsageError("No registry is named.", fix)
    return reference
