"""Which registry a command uses."""

from envbuild.base import config
from envbuild.base.errors import UsageError
from envbuild.oci.reference import Reference

DEFAULT_REPOSITORY = "envbuild"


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
