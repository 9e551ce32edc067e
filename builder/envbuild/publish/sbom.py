"""An image's software bill of materials, in CycloneDX. The same image gives the same bytes."""

import uuid
from typing import Any
from urllib.parse import quote, urlencode

from envbuild.base.files import canonical_json
from envbuild.image.plan import Plan
from envbuild.model.conda_package import CondaPackage
from envbuild.model.lock import Deb, LockedFile
from envbuild.oci.model import Image

MEDIA_TYPE = "application/vnd.cyclonedx+json"
SPEC_VERSION = "1.6"


def cyclonedx(plan: Plan, image: Image) -> bytes:
    components = [
        *_system(plan),
        *map(_conda, plan.lock.interpreter),
        *(_library(wheel, "pypi", {"file_name": wheel.file}) for wheel in plan.lock.wheels),
    ]
    subject = {"type": "container", "bom-ref": "image", "name": plan.profile.name, "version": image.digest}
    return canonical_json(
        {
            "bomFormat": "CycloneDX",
            "specVersion": SPEC_VERSION,
            "serialNumber": uuid.uuid5(uuid.NAMESPACE_URL, image.digest).urn,
            "version": 1,
            "metadata": {
                "component": subject,
                "tools": {"components": [{"type": "application", "name": "envbuild"}]},
            },
            "components": components,
            "dependencies": [{"ref": "image", "dependsOn": [each["bom-ref"] for each in components]}],
        }
    )


def _system(plan: Plan) -> list[dict[str, Any]]:
    """The lock does not know what is inside a profile's own base."""
    if base := plan.lock.image:
        name = plan.base_reference.partition("@")[0]
        return [{"type": "container", "bom-ref": "base", "name": name, "version": base.digest}]
    version = plan.profile.release.number
    return [
        {"type": "operating-system", "bom-ref": "debian", "name": "debian", "version": version},
        *(_deb(deb, version) for deb in {deb.name: deb for deb in plan.lock.debs}.values()),
    ]


def _deb(deb: Deb, release: str) -> dict[str, Any]:
    """Advisories name source packages, and a file's folder in the pool is named after its source."""
    arch, source = deb.file.removesuffix(".deb").rpartition("_")[2], deb.path.split("/")[-2]
    return _library(deb, "deb/debian", {"arch": arch, "distro": f"debian-{release}", "upstream": source})


def _conda(package: CondaPackage) -> dict[str, Any]:
    qualifiers = {"build": package.build, "channel": "conda-forge", "subdir": package.subdir}
    return _library(
        package, "conda", qualifiers | {"type": "conda" if package.file.endswith(".conda") else "tar.bz2"}
    )


def _library(file: LockedFile, kind: str, qualifiers: dict[str, str]) -> dict[str, Any]:
    purl = f"pkg:{kind}/{quote(file.name)}@{quote(file.version, safe=':')}?{urlencode(qualifiers)}"
    return {
        "type": "library",
        "bom-ref": purl,
        "name": file.name,
        "version": file.version,
        "purl": purl,
        "hashes": [{"alg": "SHA-256", "content": file.sha256}],
    }
