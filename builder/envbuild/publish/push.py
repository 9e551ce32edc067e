"""Publishing a profile's image. Layers are uploaded while others are still being built."""

from dataclasses import dataclass

from envbuild.base.errors import EnvbuildError
from envbuild.base.parallel import workers
from envbuild.image.native.build import build_image
from envbuild.image.plan import Plan
from envbuild.model.session import Session
from envbuild.net.registry import referrers
from envbuild.net.registry.connection import Connection
from envbuild.net.registry.manifests import Unacceptable, put_manifest
from envbuild.net.registry.upload import CONNECTIONS, Uploader
from envbuild.oci.model import Image
from envbuild.publish import attachments, records
from envbuild.publish.records import Record
from envbuild.runtime import verdicts


@dataclass(frozen=True)
class Pushed:
    image: Image
    uploaded_bytes: int
    tags: list[str]
    has_report: bool
    refusal: str
    """Why the registry took no attachments, if so."""


def push_image(session: Session, plan: Plan, connection: Connection, force: bool) -> Pushed:
    name, store = plan.profile.name, session.store
    last = verdicts.recorded(session.cache, plan)
    if last and last.verdict == "failed" and not force:
        failed = ", ".join(f"{check} on {device}" for check, device in sorted(last.failed)[:3])
        fix = f"Run `envbuild make {name}` on that hardware. --force pushes it all the same, with its report."
        raise EnvbuildError(f"The checks of {name} failed, so it is not pushed: {failed}.", fix)

    pulled = records.pulled_before(plan, store)
    with workers(CONNECTIONS) as pool:
        uploader = Uploader(connection, store, pool, session.progress)
        uploader.add_bytes(referrers.EMPTY)  # First, so that a wrong login stops the build at once.
        image = pulled or build_image(plan, store, session.progress, on_layer=uploader.add_layer)
        reports = []
        if last and last.report and last.image_id == image.id:
            reports.append(attachments.smoke_report(last.report, last.when))
        artifacts = [attachments.bill_of_materials(plan, image), *reports]
        for layer in image.layers:
            uploader.add_layer(layer)
        for data in (image.config, *(artifact.data for artifact in artifacts)):
            uploader.add_bytes(data)
        uploader.wait()

        # No tag moves until the whole image is there.
        tags = list(dict.fromkeys([records.key_tag(plan), name, connection.reference.tag or name]))
        put_manifest(connection, tags[0], image.manifest)
        attaching = pool.submit(_attach, connection, image, artifacts)
        pool.map(lambda tag: put_manifest(connection, tag, image.manifest), tags[1:])
        refusal = attaching.result()

    if not pulled:
        record = records.recorded(plan)
        if record and record.digest != image.digest:
            session.progress.note(f"{records.record_path(plan)} had another digest: {record.digest}")
        records.write_record(plan, Record(image.digest, "built"))
    return Pushed(image, uploader.sent, tags, bool(reports), refusal)


def _attach(connection: Connection, image: Image, artifacts: list[referrers.Artifact]) -> str:
    """The image is whole without them, so a registry that takes none only has its reason returned."""
    try:
        referrers.attach(connection, image, artifacts)
    except Unacceptable as error:
        return error.cause
    return ""
