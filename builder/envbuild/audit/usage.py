"""What a wheel's Python code shows about whether it can do without one of its binaries."""

import ast
import posixpath
import re
import warnings
from collections.abc import Iterator

from envbuild.audit.rootfs import Distribution, RootFs

_LOADS = re.compile(r"\b(load_library|LoadLibrary|CDLL|import_module)\(")


def is_always_imported(fs: RootFs, path: str) -> bool:
    """Whether its package imports it outside any `try`, `if` or function."""
    stem = _stem(path)
    imports = rf"(?m)^(from [\w.]*\b{stem} import|from [\w.]+ import .*\b{stem}\b|import [\w.]*\b{stem}\b)"
    return bool(re.search(imports, fs.text(f"{posixpath.dirname(path)}/__init__.py")))


def is_dispensable(fs: RootFs, wheel: Distribution, path: str) -> bool:
    """Whether the wheel tries to load it, and carries on if that fails."""
    named = re.compile(rf"(?<!torch\.)\b{_stem(path)}\b")
    texts = (fs.text(f"{fs.site}/{file}") for file in wheel.files if file.endswith(".py"))
    for text in filter(named.search, texts):
        for body in _forgiven(text):
            imports = [ast.unparse(step) for step in body if isinstance(step, ast.Import | ast.ImportFrom)]
            code = "\n".join(map(ast.unparse, body))
            if any(map(named.search, imports)) or (named.search(code) and _LOADS.search(code)):
                return True
    return False


def _stem(path: str) -> str:
    return re.escape(posixpath.basename(path).partition(".")[0])


def _forgiven(text: str) -> Iterator[list[ast.stmt]]:
    """The bodies of the `try` statements that raise nothing in turn."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Try) and node.handlers:
            handling = (step for handler in node.handlers for step in ast.walk(handler))
            if not any(isinstance(step, ast.Raise) for step in handling):
                yield node.body
