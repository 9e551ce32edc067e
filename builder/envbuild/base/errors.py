"""The errors that envbuild reports to users. Each class has its exit status."""

import difflib
import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from envbuild.base.credentials import without_tokens


class EnvbuildError(Exception):
    """The environment is refused, or the work could not be finished."""

    exit_status = 1

    def __init__(self, cause: str, fix: str = "") -> None:
        self.cause = redact(cause)
        self.fix = redact(fix)
        super().__init__(self.cause, self.fix)

    def __str__(self) -> str:
        return f"{self.cause}\n{self.fix}" if self.fix else self.cause


class UsageError(EnvbuildError):
    """The call or an input file is wrong."""

    exit_status = 2


class UnsatisfiableError(EnvbuildError):
    """No set of packages meets the requirements."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest choice, else all of them."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    if nearest:
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return f"Choose from: {', '.join(sorted(by_folded.values()))}."


def redact(text: str) -> str:
    """Text without what carries credentials in its URLs: logins, query strings and tokens in paths."""
    text = re.sub(r"(?<=://)[^/\s:]{0,500}(:\S{0,2000})?@(?!sha256:)", "", text)
    text = re.sub(r"(https?://\S{1,500}?/t/)[^/\s]{1,500}/", r"\1.../", text)
    return without_tokens(re.sub(r"((?:://|url: /)[^\s?]{0,2000})\?[^\s)`'\"]+", r"\1", text))


@contextmanager
def explained() -> Iterator[None]:
    """Turns the file system's failures into errors with a remedy."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        where = f": {error.filename}" if error.filename else ""
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            fix = "Free some space, or set ENVBUILD_CACHE_DIR to a larger disk. Finished work is kept."
            raise EnvbuildError(f"The disk is full{where}.", fix) from error
        fix = "Check the path and its permissions. ENVBUILD_CACHE_DIR moves the cache."
        raise EnvbuildError(f"{error.strerror or error}{where}.", fix) from error
