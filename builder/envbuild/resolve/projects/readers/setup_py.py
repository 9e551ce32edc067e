"""setup.py, where its dependencies are written out so plainly that it need not run."""

import ast
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from envbuild.base.errors import UsageError
from envbuild.base.text import read_text
from envbuild.resolve.projects.declared import MAX_BYTES, Declared, Dependency
from envbuild.resolve.projects.lines import read_lines
from envbuild.resolve.projects.readers import setup_cfg

_HIDDEN_DEPENDENCIES = {None, "pbr", "setup_cfg", "distclass"}


class _UncertainError(Exception):
    """Only running the script can tell."""


def read(path: Path) -> Declared:
    """What the script passes to setup() wins over the setup.cfg beside it."""
    beside = path.with_name("setup.cfg")
    declared = setup_cfg.read(beside) if beside.is_file() else Declared(path)
    declared.path = path
    try:
        tree = ast.parse(read_text(path, MAX_BYTES))
    except SyntaxError as error:
        raise UsageError(f"{path}:{error.lineno}: this is not valid Python.", "Correct it.") from None
    try:
        _add_arguments(tree, declared)
    except (_UncertainError, RecursionError):
        declared.must_run = True
    return declared


def _add_arguments(tree: ast.Module, declared: Declared) -> None:
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and _is_setup(node)]
    if len(calls) != 1:
        raise _UncertainError
    given = {keyword.arg: keyword.value for keyword in calls[0].keywords}
    if isinstance(name := given.get("name"), ast.Constant):
        declared.name = canonicalize_name(str(name.value))
    if given.keys() & _HIDDEN_DEPENDENCIES:
        raise _UncertainError
    if "python_requires" in given:
        declared.requires_python = _value(given["python_requires"], tree)
    if "install_requires" in given:
        declared.dependencies = _list(_value(given["install_requires"], tree), declared.path)
    if "extras_require" in given:
        for key, lines in _value(given["extras_require"], tree).items():
            extra, _, marker = key.partition(":")
            into = (
                declared.extras.setdefault(canonicalize_name(extra), []) if extra else declared.dependencies
            )
            into += [each.only_where(marker) for each in _list(lines, declared.path)]


def _is_setup(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func) in ("setup", "setuptools.setup")


def _list(value: Any, path: Path) -> list[Dependency]:
    return read_lines(value.splitlines() if isinstance(value, str) else value, path)


def _value(node: ast.expr, tree: ast.Module) -> Any:
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.List(items) | ast.Tuple(items):
            return [_value(item, tree) for item in items]
        case ast.Dict(keys, values) if None not in keys:
            return {
                _value(key, tree): _value(value, tree) for key, value in zip(keys, values, strict=True) if key
            }
        case ast.BinOp(left, ast.Add(), right):
            return _value(left, tree) + _value(right, tree)
        case ast.Name(name):
            return _value(_only_value_of(name, tree), tree)
    raise _UncertainError


def _only_value_of(name: str, tree: ast.Module) -> ast.expr:
    """A name is certain if the script sets it once, at its top level, and has no way to change its value."""
    parents = {child: parent for parent in ast.walk(tree) for child in ast.iter_child_nodes(parent)}
    bindings = [node for node in parents if _binds(node, name)]
    statement = parents[bindings[0]] if len(bindings) == 1 else None
    if not (isinstance(statement, ast.Assign) and statement in tree.body and _stays(statement, parents)):
        raise _UncertainError
    return statement.value


def _binds(node: ast.AST, name: str) -> bool:
    match node:
        case ast.Name(found, ast.Store() | ast.Del()) | ast.arg(found):
            return found == name
        case ast.alias(found, alias):
            return (alias or found) in (name, "*")
    return False


def _stays(holder: ast.AST, parents: dict[ast.AST, ast.AST]) -> bool:
    """Whether a value that is put in `holder` is only copied, or passed to setup()."""
    match holder:
        case ast.BinOp():
            return True
        case ast.keyword():
            return _is_setup(parents[holder])
        case ast.Dict():
            return _stays(parents[holder], parents)
        case ast.Assign([ast.Name(name) as target]):
            uses = [node for node in parents if isinstance(node, ast.Name) and node.id == name]
            return all(_stays(parents[use], parents) for use in uses if use is not target)
    return False
