"""What a build needs: by the package's own files, by its recipe, and by how it failed."""

import ast
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from envbuild.base.packages import requirement_name
from envbuild.compat.tables import table
from envbuild.model.profile import Profile
from envbuild.model.profile.recipes import Recipe
from envbuild.resolve.sources.contents import Contents
from envbuild.resolve.sources.debian_tools import known_packages

_MISSING_MODULE = re.compile(r"No module named '(\w+)'")
_COMPILES_CPP = re.compile(r"\b(CppExtension|Pybind11Extension|BuildExtension)\b|\.(cpp|cc|cxx)[\"']")
_CONDITIONAL = (ast.If, ast.IfExp, ast.Try, ast.FunctionDef, ast.ClassDef, ast.BoolOp, ast.For, ast.ListComp)


@dataclass(frozen=True)
class Needs:
    requires: tuple[str, ...] = ()
    apt: tuple[str, ...] = ()

    @property
    def names(self) -> set[str]:
        return {canonicalize_name(requirement_name(line)) for line in self.requires}

    def plus(self, requires: Iterable[str] = (), apt: Iterable[str] = ()) -> "Needs":
        more_requires = dict.fromkeys([*self.requires, *requires])
        return replace(self, requires=tuple(more_requires), apt=tuple(sorted({*self.apt, *apt})))


def recipe_for(profile: Profile, name: str) -> Recipe:
    """The profile's keys go on top of the known ones, and its variables and prebuilt wheels add to them."""
    known, own = table("builds")["package"].get(name, {}), profile.builds.get(name, {})
    env = {**known.get("env", {}), **own.get("env", {})}
    prebuilt = [*own.get("prebuilt", ()), *(() if "github" in own else known.get("prebuilt", ()))]
    return Recipe.of({**known, **own, "env": env, "prebuilt": prebuilt})


def declared(contents: Contents, recipe: Recipe) -> Needs:
    requires = list(map(str, contents.build_system.get("requires", ["setuptools"])))
    if any("setuptools" in line for line in requires):
        requires.append("wheel")  # Older setuptools asks for it only once it is running.
    needs = Needs().plus([*requires, *recipe.requires], recipe.apt)
    if contents.has_history:
        needs = needs.plus(apt=["git"])
    if _COMPILES_CPP.search(contents.setup_py):
        needs = needs.plus(apt=["g++"])
    modules = table("builds")["modules"]
    return needs.plus(modules[module] for module in _imports(contents) if module in modules)


def learned(needs: Needs, output: str, locked: Collection[str]) -> Needs:
    """With what the output of a failed build shows to be missing. No package is guessed from its name."""
    data = table("builds")
    for module in _MISSING_MODULE.findall(output):
        if module in data["modules"]:
            needs = needs.plus([data["modules"][module]])
        elif canonicalize_name(module) in locked:
            needs = needs.plus([module])
    needs = needs.plus(apt=known_packages(output))
    for sign in data["sign"]:
        if re.search(sign["output"], output):
            needs = needs.plus(sign.get("requires", ()), sign.get("apt", ()))
    return needs


def needs_nvcc(contents: Contents, recipe: Recipe) -> bool:
    """True only where it is plain before any build."""
    if recipe.nvcc is not None:
        return recipe.nvcc
    calls = (node.func for node in _always_run(contents) if isinstance(node, ast.Call))
    return any(ast.unparse(function).endswith("CUDAExtension") for function in calls)


def _imports(contents: Contents) -> Iterator[str]:
    for node in _always_run(contents):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.partition(".")[0]


def _always_run(contents: Contents) -> Iterator[ast.AST]:
    """The parts of setup.py that no condition guards."""
    waiting: list[ast.AST] = []
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings(action="ignore"):
        waiting.append(ast.parse(contents.setup_py))
    for node in waiting:
        yield node
        if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
            waiting += node.body
        elif not isinstance(node, _CONDITIONAL):
            waiting += ast.iter_child_nodes(node)
