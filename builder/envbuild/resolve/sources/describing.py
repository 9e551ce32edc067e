"""Finding a source's metadata at the least cost."""

from dataclasses import asdict

from envbuild.base import files
from envbuild.model.origin import INDEX
from envbuild.resolve.sources import backend, upstream
from envbuild.resolve.sources.backend import BuildError
from envbuild.resolve.sources.contents import contents_of, wheel_metadata
from envbuild.resolve.sources.metadata import Metadata, recorded, reliable
from envbuild.resolve.sources.needs import declared, needs_nvcc, recipe_for
from envbuild.resolve.sources.source import Source
from envbuild.resolve.sources.toolset import Toolset


def describe(source: Source, toolset: Toolset, may_need_nvcc: bool = False) -> Metadata:
    """Unless it `may_need_nvcc`, a CUDA extension is refused before torch is fetched to ask it."""
    profile = toolset.session.profile
    recipe = asdict(recipe_for(profile, source.name))
    key = files.fingerprint(source.identity, profile.python, profile.hardware.arch.name, recipe)
    entry = toolset.session.cache.entry("sources", f"{key}.metadata")
    if not entry.exists():
        try:
            found = toolset.fetcher.once(key, lambda: _find(source, toolset, may_need_nvcc))
        except ValueError as error:
            cause = f"The metadata of {source.label} is not valid: {error}"
            raise BuildError(cause, "Use another version.") from None
        files.write(entry, found.dumps().encode())
    return Metadata.parse(entry.read_text(encoding="utf-8"))


def _find(source: Source, toolset: Toolset, may_need_nvcc: bool) -> Metadata:
    if source.wheel_file:
        return Metadata.parse(wheel_metadata(source.fetch(), source.label))
    contents = contents_of(source)
    recipe = recipe_for(toolset.session.profile, source.name)
    if stated := reliable(contents):
        return stated
    # Asking the backend would take gigabytes, for what nearly always is the same answer.
    is_costly = recipe.prebuilt or "torch" in declared(contents, recipe).names or "torch" in contents.setup_py
    if is_costly and source.kind == INDEX and (stated := recorded(contents)):
        return stated
    if needs_nvcc(contents, recipe) and not may_need_nvcc:
        raise upstream.no_toolchain(source)
    try:
        outcome = backend.run(toolset, source, contents, backend.METADATA).outcome
    except BuildError:
        if stated := recorded(contents):  # The failure matters only if the release ends up in the lock.
            return stated
        raise
    for path in outcome.files("*.dist-info/METADATA"):
        return Metadata.parse(path.read_text(encoding="utf-8", errors="replace"))
    return Metadata.parse(wheel_metadata(outcome.files("*.whl")[0], source.label))
