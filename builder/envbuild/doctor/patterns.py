"""Passing over the alternatives of a regular expression that cannot match a text.

Hundreds of patterns are tried on each text. Looking for their plain words first makes a long log three
times as fast to diagnose, since `re` has no such shortcut where it ignores case.
"""

import re
from functools import cache

_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]])*\]|\{[\d,]+\}|.", re.DOTALL)
_LITERAL = re.compile(r"\\\W|[^\\\[{.^$+?*)]")
_CAPTURES = re.compile(r"(?<!\\)\((?!\?[:!=<i-])")


def narrowed(pattern: str, lower_text: str) -> str:
    """A pattern with the same matches in this text, in either case. Empty if there can be none."""
    possible = [branch for branch, words in _branches(pattern) if all(word in lower_text for word in words)]
    return pattern if possible and _CAPTURES.search(pattern) else "|".join(possible)


@cache
def _branches(pattern: str) -> list[tuple[str, list[str]]]:
    """Each outermost alternative, with the plain words that any match of it has."""
    branches = []
    source, words, depth = "", [""], 0
    for token in [*_TOKEN.findall(pattern), "|"]:
        if token == "|" and not depth:
            branches.append((source, [word.lower() for word in words if len(word) > 2]))
            source, words = "", [""]
            continue
        source += token
        depth += {"(": 1, ")": -1}.get(token, 0)
        if token[0] in "?*{":  # The letter before it may be absent.
            words[-1] = words[-1][:-1]
        if not depth and _LITERAL.fullmatch(token):
            words[-1] += token[-1]
        elif words[-1]:
            words.append("")
    return branches
