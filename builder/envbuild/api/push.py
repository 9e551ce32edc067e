"""Published images: pushing a profile's, pulling it, and comparing it with a rebuild."""

from contextlib import closing
from dataclasses import replace

from envbuild.api.build import describe
from envbuild.api.result import ImageInfo, Result
from envbuild.base.errors import EnvbuildError, UsageError
from envbuild.base.parallel import workers
from envbuild.base.progress import SILENT, Progress
from envbuild.compat.platforms import runs_here
from envbuild.image.built import Built
from envbuild.image.native import build as native
from envbuild.image.plan import Plan
from envbuild.model.session import ProfileRef, Session, open_session
from envbuild.net.registry import referrers
from envbuild.net.registry.connection import Connection
from envbuild.net.registry.download import check_layers, download_layers
from envbuild.net.registry.manifests import put_manifest
from envbuild.net.registry.upload import CONNECTIONS, Uploader
from envbuild.oci.model import Image
from envbuild.publish import attachments
from envbuild.publish import records as prebuilt
from envbuild.publish.pull import candidates, first_published, take
from envbuild.publish.records import Record
from envbuild.resolve.folder import ensure, with_files


def push(
    profile: ProfileRef,
    reference: str | None = None,
    *,
    force: bool = False,
    locked: bool = False,
    progress: Progress = SILENT,
) -> Result:
    """Builds what is missing and uploads it meanwhile. `force` pushes an image whose checks failed."""
    target = prebuilt.chosen_registry(reference)
    if target.digest:
        raise UsageError("An image cannot be pushed to a digest.", f"Push to {target.name}, or to a tag.")
    with (
        open_session(profile, progress) as session,
        closing(Connection(session.cache, target, push=True)) as connection,
    ):
        state, (image, sent, facts) = with_files(
            session, locked, lambda plan: _push(session, plan, connection, force)
        )
    return replace(
        state.result,
        image=_info(state.plan, image),
        reference=str(target.at(target.tag or prebuilt.key_tag(state.plan))),
        uploaded_bytes=sent,
        facts=facts,
    )


def pull(
    profile: ProfileRef,
    reference: str | None = None,
    *,
    load: bool = False,
    locked: bool = False,
    progress: Progress = SILENT,
) -> Result:
    """Brings the image into the cache, where `make`, `smoke` and `run` find it. `load` gives it to Docker."""
    source = prebuilt.chosen_registry(reference)
    with (
        open_session(profile, progress) as session,
        closing(Connection(session.cache, source, push=False)) as connection,
    ):
        if load:
            from envbuild.image.engine import Engine

            engine = session.resources.enter_context(Engine())  # Before the download, to fail early.
        state = ensure(session, locked=locked)
        plan = state.plan
        unpack = not load and runs_here(plan.profile.hardware.arch)
        image, facts = take(session, plan, connection, candidates(plan, source), unpack)
        if load:
            engine.load(image, plan.tag, session.store, progress)
        return replace(
            state.result,
            image=_info(plan, image, in_docker=load),
            reference=str(source.at(image.digest)),
            facts=facts | attachments.published_verdicts(connection, image),
        )


def verify(profile: ProfileRef, reference: str | None = None, *, progress: Progress = SILENT) -> Result:
    """Rebuilds from the lock. If the published image is another, the error names each layer that differs."""
    source = prebuilt.chosen_registry(reference)
    with (
        open_session(profile, progress) as session,
        closing(Connection(session.cache, source, push=False)) as connection,
    ):
        state = ensure(session, locked=True)
        plan = state.plan
        record = prebuilt.recorded(plan)
        name, published = first_published(connection, plan, candidates(plan, source))
        own = native.build(plan, session.store, progress)
        if published.id != own.id:
            if record and record.origin == "pulled":  # The rebuild outranks what was taken on trust.
                prebuilt.write_record(plan, Record(own.digest, "built"))
            raise EnvbuildError(
                "\n  ".join([f"{name} is not the image that the lock gives:", *differences(own, published)]),
                "Do not use it, unless it is from another lock or release of envbuild. A push replaces it.",
            )
        # A layer that was compressed again is the same only if it unpacks to the same tar.
        same = [theirs for ours, theirs in zip(own.layers, published.layers, strict=True) if ours == theirs]
        check_layers(connection, same, session.store, progress)
        download_layers(
            connection, [x for x in published.layers if x not in same], session.store, progress, False
        )
        prebuilt.write_record(plan, Record(published.digest, "built"))
        how = (
            "byte for byte" if published.digest == own.digest else "file for file, though packed differently"
        )
        facts = {"Rebuild": f"the same, {how}"} | attachments.published_verdicts(connection, published)
    return replace(state.result, image=_info(plan, published), reference=str(name), facts=facts)


def differences(own: Image, published: Image) -> list[str]:
    ours, theirs = ({layer.diff_id for layer in image.layers} for image in (own, published))
    unmatched = [(n, layer) for n, layer in enumerate(published.layers, 1) if layer.diff_id not in ours]
    names = {layer.name for layer in own.layers}
    lines = [
        f"layer {n} ({layer.name}) {'has other content' if layer.name in names else 'is not in the lock'}"
        for n, layer in unmatched
    ]
    changed = {layer.name for _, layer in unmatched}
    lacking = [x.name for x in own.layers if x.diff_id not in theirs and x.name not in changed]
    lines += [f"the layer ({name}) is missing" for name in lacking]
    if not lines and [x.diff_id for x in own.layers] != [x.diff_id for x in published.layers]:
        lines.append("the layers are in another order")
    keys = sorted({*own.settings, *published.settings})
    lines += [f"the setting {k!r} differs" for k in keys if own.settings.get(k) != published.settings.get(k)]
    return lines or ["the layers and settings are the same, but the rest of the config is not"]


def _push(
    session: Session, plan: Plan, connection: Connection, force: bool
) -> tuple[Image, int, dict[str, str]]:
    name, store = plan.profile.name, session.store
    checked = attachments.last_check(session.cache, plan)
    if checked.failed and not force:
        fix = f"See `envbuild make {name}`. --force pushes it all the same, with its report."
        raise EnvbuildError(f"The checks of {name} failed, so it is not pushed.", fix)

    record, pulled = prebuilt.recorded(plan), prebuilt.pulled_before(plan, store)
    with workers(CONNECTIONS) as pool:
        uploader = Uploader(connection, store, pool, session.progress)
        uploader.add_bytes(referrers.EMPTY)  # First, so that a wrong login stops the build at once.
        image = pulled or native.build(plan, store, session.progress, on_layer=uploader.add_layer)
        report = checked.report if checked.image_id == image.id else None
        artifacts = [attachments.bill_of_materials(plan, image), *([report] if report else [])]
        for layer in image.layers:
            uploader.add_layer(layer)
        for data in (image.config, *(artifact.data for artifact in artifacts)):
            uploader.add_bytes(data)
        uploader.wait()

        # No tag moves until the whole image is there.
        tags = list(dict.fromkeys(filter(None, (prebuilt.key_tag(plan), name, connection.reference.tag))))
        put_manifest(connection, tags[0], image.manifest)
        attaching = pool.submit(referrers.attach, connection, image, artifacts)
        pool.map(lambda tag: put_manifest(connection, tag, image.manifest), tags[1:])
        attaching.result()

    if not pulled:
        if record and record.digest != image.digest:
            session.progress.note(f"{prebuilt.record_path(plan)} had another digest: {record.digest}")
        prebuilt.write_record(plan, Record(image.digest, "built"))
    attached = "SBOM and smoke report" if report else "SBOM; no smoke report, as the checks have not run here"
    return image, uploader.sent, {"Tags": ", ".join(tags), "Attached": attached}


def _info(plan: Plan, image: Image, in_docker: bool = False) -> ImageInfo:
    return describe(Built(plan, image.id, plan.tag, image), in_docker)
