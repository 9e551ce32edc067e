"""Lists of everything that was installed somewhere, as `pip freeze` and `conda env export` write them."""

import re

from envbuild.resolve.projects.declared import Declared, Dependency

# Nearly every environment has these, and a list that someone wrote by hand has few of them.
_INDIRECT = frozenset(
    {"aiosignal", "certifi", "charset-normalizer", "frozenlist", "idna", "markupsafe", "mpmath", "multidict"}
    | {"pycparser", "python-dateutil", "six", "urllib3", "yarl", "zipp"}
)
_CONDA_BUILD = re.compile(r"conda|croot|feedstock|/(build|bld)/|/work$")
_OF_THE_MACHINE = re.compile(
    r"(ana)?conda(-.*)?|libmambapy|mamba|menuinst|navigator-updater|mkl-(fft|random|service)|pkg-resources"
    r"|python-apt|dbus-python|pygobject|distro-info|unattended-upgrades|command-not-found|ubuntu-.*"
    r"|cloud-init|systemd-python|ufw|ssh-import-id|google-colab|pywin32|pypiwin32|pywinpty|windows-curses"
    r"|triton-windows|pyobjc(-.*)?"
)


def recognise(declared: Declared) -> None:
    """Marks a list that a tool wrote as a lock. Those that it calls indirect are only pins."""
    listed = declared.dependencies
    names = {each.name for each in listed}
    exact = [each for each in listed if "==" in each.versions or each.has_address]
    indirect = {each.name for each in exact if each.via and each.via <= names and not each.has_address}
    if indirect or (len(exact) >= 0.9 * len(listed) and len(_INDIRECT & names) >= 3):
        declared.is_lock = True
        declared.pins += exact
        declared.dependencies = [each for each in listed if each.name not in indirect]


def was_built_by_conda(dependency: Dependency) -> bool:
    """pip shows a conda package with the folder in which conda's machines built it."""
    path = dependency.path
    return bool(dependency.name and path and not path.exists() and _CONDA_BUILD.search(str(path)))


def belongs_to_the_machine(dependency: Dependency) -> bool:
    """A part of conda or of an operating system, which a freeze lists though no project chose it."""
    return bool(_OF_THE_MACHINE.fullmatch(dependency.name))
