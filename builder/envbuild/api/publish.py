"""`envbuild push`, `pull` and `verify`."""

from dataclasses import replace

from envbuild.api.result import Result
from envbuild.api.steps import open_engine, result_of
from envbuild.base.errors import UsageError
from envbuild.base.progress import SILENT, Progress
from envbuild.compat.platforms import runs_here
from envbuild.image.built import Built
from envbuild.model.session import ProfileRef, open_session
from envbuild.net.registry.connection import Connection
from envbuild.publish.attachments import published_verdicts
from envbuild.publish.pull import candidates, first_published, pull_published
from envbuild.publish.push import push_image
from envbuild.publish.records import key_tag
from envbuild.publish.registries import chosen_registry
from envbuild.publish.verify import verify_image
from envbuild.resolve.folder import ensure, with_plan


def push(
    profile: ProfileRef,
    reference: str | None = None,
    *,
    force: bool = False,
    locked: bool = False,
    progress: Progress = SILENT,
) -> Result:
    """Builds what is missing and uploads it meanwhile. `force` pushes an image whose checks failed."""
    target = chosen_registry(reference)
    if target.digest:
        raise UsageError("An image cannot be pushed to a digest.", f"Push to {target.name}, or to a tag.")
    with open_session(profile, progress) as session, Connection(session.cache, target, push=True) as registry:
        state, pushed = with_plan(session, locked, lambda plan: push_image(session, plan, registry, force))
    attached = "SBOM; no smoke report, as the checks have not run here"
    if pushed.has_report:
        attached = "SBOM and smoke report"
    if pushed.refusal:
        attached = f"nothing, since {pushed.refusal}"
    return replace(
        result_of(state, Built.of(state.plan, pushed.image)),
        reference=str(target.at(target.tag or key_tag(state.plan))),
        uploaded_bytes=pushed.uploaded_bytes,
        facts={"Tags": ", ".join(pushed.tags), "Attached": attached},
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
    source = chosen_registry(reference)
    with (
        open_session(profile, progress) as session,
        Connection(session.cache, source, push=False) as registry,
    ):
        engine = open_engine(session) if load else None
        state = ensure(session, locked)
        plan = state.plan
        unpack = not load and runs_here(plan.profile.hardware.arch)
        image, facts = pull_published(session, plan, registry, candidates(plan, source), unpack)
        if engine:
            engine.load(image, plan.tag, session.store, progress)
        facts |= published_verdicts(registry, image)
    result = result_of(state, Built.of(plan, image), in_docker=load)
    return replace(result, reference=str(source.at(image.digest)), facts=facts)


def verify(profile: ProfileRef, reference: str | None = None, *, progress: Progress = SILENT) -> Result:
    """Rebuilds from the lock. If the published image is another, the error names each layer that differs."""
    source = chosen_registry(reference)
    with (
        open_session(profile, progress) as session,
        Connection(session.cache, source, push=False) as registry,
    ):
        state = ensure(session, locked=True)
        name, image = first_published(registry, state.plan, candidates(state.plan, source))
        own = verify_image(session, state.plan, registry, name, image)
        how = "byte for byte" if image.digest == own.digest else "file for file, though packed differently"
        facts = {"Rebuild": f"the same, {how}"} | published_verdicts(registry, image)
    return replace(result_of(state, Built.of(state.plan, image)), reference=str(name), facts=facts)
