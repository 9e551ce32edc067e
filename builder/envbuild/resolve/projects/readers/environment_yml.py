"""conda's environment.yml."""

from pathlib import Path
from typing import Any

import yaml

from envbuild.base.errors import UsageError
from envbuild.base.text import read_text
from envbuild.resolve.projects import conda_packages, freezes
from envbuild.resolve.projects.declared import MAX_BYTES, Declared
from envbuild.resolve.projects.readers import requirements_txt


def read(path: Path) -> Declared:
    data = _load(path)
    items = data.get("dependencies") if isinstance(data, dict) else None
    if not isinstance(items, list):
        fix = "Pass the environment.yml that `conda env create` takes, or a requirements.txt."
        raise UsageError(f"{path} is not a conda environment: it has no list of dependencies.", fix)
    declared = Declared(path)
    conda_packages.add([item for item in items if item and not isinstance(item, dict)], declared)
    from_conda, declared.dependencies = declared.dependencies, []
    for table in (item for item in items if isinstance(item, dict)):
        requirements_txt.read_lines("\n".join(table["pip"] or []), declared)
    # pip runs last, and replaces what conda installed unless that satisfies it.
    replaced = {each.name for each in declared.dependencies if each.versions or each.has_address}
    declared.dependencies[:0] = [each for each in from_conda if each.name not in replaced]
    freezes.recognise(declared)
    if variables := data.get("variables"):
        what = f"the variables {', '.join(variables)} ({path})"
        declared.remarks.leave_out(what, "A value may be a credential.", "Put the others under [env].")
    return declared


def _load(path: Path) -> Any:
    try:
        # This loader reads every value as text, and makes no objects.
        return yaml.load(read_text(path, MAX_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f":{mark.line + 1}" if mark else ""
        raise UsageError(f"{path}{line}: not valid YAML.", "Correct it, and indent with spaces.") from None
