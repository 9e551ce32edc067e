"""A profile's image as a cluster's nodes get it, and the way back for their verdict."""

from envbuild.base.errors import EnvbuildError
from envbuild.base.parallel import workers
from envbuild.image.built import Built
from envbuild.image.plan import Plan
from envbuild.model.session import Session
from envbuild.net.registry import referrers
from envbuild.net.registry.connection import Connection
from envbuild.net.registry.manifests import find_image
from envbuild.net.registry.upload import Uploader
from envbuild.publish import attachments, records
from envbuild.publish.obtain import cached_image
from envbuild.publish.registries import chosen_registry, configured_registry
from envbuild.runtime import verdicts
from envbuild.runtime.clusters.cluster import JobError

_NO_REGISTRY = "registry.invalid/envbuild"


def published(session: Session, plan: Plan) -> Built:
    """The pushed image for these inputs. No layer is downloaded."""
    source = chosen_registry(None)
    name = source.at(_digest(session, plan) or records.key_tag(plan))
    with Connection(session.cache, source, push=False) as connection:
        image = find_image(connection, str(name.version), plan.architecture)
    if image is None:
        raise JobError("image-pull", f"{name} is not published", f"Run: envbuild push {plan.profile.name}")
    return Built.of(plan, image, str(source.at(image.digest)))


def presumed(session: Session, plan: Plan, unpacked: bool) -> str:
    """Where nodes would find the image, as far as is known with no build and no network."""
    name = plan.profile.name
    if unpacked:
        image = cached_image(plan, session.store)
        root = session.cache.entry("roots", image.id if image else "IMAGE-ID").absolute()
        if not root.is_dir():
            session.progress.note(f"{name} is not unpacked yet. A real run builds and unpacks it first")
        return str(root)
    source, digest = configured_registry(), _digest(session, plan)
    if source is None:
        session.progress.note(f"No registry is configured, so {name} is shown in {_NO_REGISTRY}")
    elif digest is None:
        session.progress.note(
            f"No digest is recorded for {name}, so its tag is shown. A real run looks it up"
        )
    version = f"@{digest}" if digest else f":{records.key_tag(plan)}"
    return (source.name if source else _NO_REGISTRY) + version


def attach_verdict(session: Session, built: Built) -> str:
    """Attaches the recorded report, and says how that went. A verdict stands even if the registry is down."""
    target = configured_registry()
    recorded = verdicts.recorded(session.cache, built.plan)
    if not (target and recorded and recorded.report and built.image):
        return ""
    report = attachments.smoke_report(recorded.report, recorded.when)
    later = f"`envbuild push {built.plan.profile.name}` attaches it"
    try:
        with Connection(session.cache, target, push=True) as connection:
            if not find_image(connection, built.image.digest, built.plan.architecture):
                return f"nothing, as this image is not in {target.name}; {later}"
            with workers(2) as pool:
                uploader = Uploader(connection, session.store, pool, session.progress)
                uploader.add_bytes(referrers.EMPTY)
                uploader.add_bytes(report.data)
                uploader.wait()
            referrers.attach(connection, built.image, [report])
    except EnvbuildError as error:
        return f"nothing ({error.cause}); {later}"
    return f"the smoke report, to {target.at(built.image.digest)}"


def _digest(session: Session, plan: Plan) -> str | None:
    known = records.recorded(plan) or cached_image(plan, session.store)
    return known.digest if known else None
