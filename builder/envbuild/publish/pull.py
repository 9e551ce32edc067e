"""Taking a profile's image from a registry, if it is the one that the lock describes."""

from envbuild.base.errors import EnvbuildError, UsageError
from envbuild.base.files import sha256_of_chunks
from envbuild.base.progress import SILENT
from envbuild.image.native.build import built_before
from envbuild.image.plan import Plan
from envbuild.model.session import Session
from envbuild.net.registry.connection import Connection
from envbuild.net.registry.download import download_layers
from envbuild.net.registry.manifests import find_image
from envbuild.oci.model import Image
from envbuild.oci.reading import UNREADABLE, entries, inflated
from envbuild.oci.reference import Reference
from envbuild.oci.store import LayerStore
from envbuild.publish import records
from envbuild.publish.records import Record


class NotPublished(EnvbuildError):
    """The registry has no image for these inputs."""


def pull_instead_of_building(
    session: Session, plan: Plan, source: Reference, unpack: bool
) -> tuple[Image | None, dict[str, str]]:
    """The image and rows for the summary. Whatever is wrong with the registry, a build can still be made."""
    try:
        with Connection(session.cache, source, push=False) as connection:
            image, facts = pull_published(session, plan, connection, [records.key_tag(plan)], unpack)
        return image, {"Pulled from": source.name, **facts}
    except UsageError:
        raise
    except EnvbuildError as error:
        advice = "" if isinstance(error, NotPublished) else f" {error.fix}"
        session.progress.note(f"Building instead of pulling. {error.cause}{advice}")
        return None, {"Not pulled": error.cause}


def candidates(plan: Plan, source: Reference) -> list[str]:
    """The tags or digest under which to look, best first."""
    return [source.version] if source.version else [records.key_tag(plan), plan.profile.name]


def first_published(connection: Connection, plan: Plan, versions: list[str]) -> tuple[Reference, Image]:
    for version in versions:
        if image := find_image(connection, version, plan.architecture):
            return connection.reference.at(version), image
    raise NotPublished(
        f"{connection.reference.at(versions[0])} does not exist.",
        f"Publish it with `envbuild push {plan.profile.name} {connection.reference.name}`, "
        "or use the lock and the profile that it was published from.",
    )


def pull_published(
    session: Session, plan: Plan, connection: Connection, versions: list[str], unpack: bool
) -> tuple[Image, dict[str, str]]:
    store, path = session.store, records.record_path(plan)
    record, trusted_by = records.recorded(plan), str(path)
    own = None if record else built_before(plan, store)
    if own:
        record, trusted_by = Record(own.digest, "built"), "the build on this machine"
    name, image = _locate(session, plan, connection, versions, record, trusted_by)

    if record is None:
        _require_described(session, plan, connection, name, image)
    session.progress.note(f"Pulling {name}")
    download_layers(connection, image.layers, store, session.progress, unpack)
    store.keep(image)
    records.write_record(plan, record or Record(image.digest, "pulled"))

    check = f"`envbuild verify {plan.profile.name} {name.name}` compares it with a rebuild"
    if record is None:
        digest = f"none was recorded for these inputs, so this one was taken on trust and written to {path}"
        session.progress.note(f"Digest: {digest}; {check}")
    else:
        digest = f"matches {trusted_by}"
        if record.origin == "pulled":
            digest += f", which was taken on trust; {check}"
    return image, {"Digest": digest}


def _locate(
    session: Session,
    plan: Plan,
    connection: Connection,
    versions: list[str],
    record: Record | None,
    trusted_by: str,
) -> tuple[Reference, Image]:
    if record is None:
        return first_published(connection, plan, versions)
    # A tag that the user named must be right. One of our own choosing is only a way to the digest.
    by_digest = [] if connection.reference.version else [record.digest]
    name, image = first_published(connection, plan, [versions[0], *by_digest, *versions[1:]])
    if image.digest == record.digest:
        return name, image
    moved = f"{name} is {image.digest}, but {trusted_by} has {record.digest}"
    right = find_image(connection, record.digest, plan.architecture) if by_digest else None
    if right:
        session.progress.note(f"The tag has moved: {moved}")
        return name.at(record.digest), right
    raise EnvbuildError(
        f"The image is refused: {moved}.",
        f"`envbuild verify {plan.profile.name} {name}` shows how it differs from the lock.",
    )


def _require_described(
    session: Session, plan: Plan, connection: Connection, name: Reference, image: Image
) -> None:
    """Catches a mix-up. Only a digest or a rebuild catches a forgery."""
    if image.layers and _is_set_up_as(plan, image):
        download_layers(connection, image.layers[-1:], session.store, SILENT, unpack=False)
        if _carries(plan, image, session.store):
            return
    raise EnvbuildError(
        f"The image is refused: {name} was made from another lock or profile.",
        f"Use those it was made from, or publish yours: envbuild push {plan.profile.name} {name.name}",
    )


def _is_set_up_as(plan: Plan, image: Image) -> bool:
    """A profile's own base brings more variables."""
    if plan.lock.image and image.env.items() >= plan.env.items():
        return image.settings | {"Env": None} == plan.settings | {"Env": None}
    return image.settings == plan.settings


def _carries(plan: Plan, image: Image, store: LayerStore) -> bool:
    wanted = {path[1:]: file.sha256 for path, file in plan.files.items()}
    found = {}
    try:
        for entry, content in entries(inflated(store.blob(image.layers[-1]))):
            if entry.path in wanted:
                found[entry.path] = sha256_of_chunks(content)
    except UNREADABLE:
        return False
    return found == wanted
