"""Streams of bytes that come in pieces."""

from collections.abc import Callable, Iterable, Iterator


def tapped(pieces: Iterable[bytes], tap: Callable[[bytes], object]) -> Iterator[bytes]:
    """The pieces, each of which is first shown to `tap`, such as a hash's `update`."""
    for piece in pieces:
        tap(piece)
        yield piece


def skipping(count: int, pieces: Iterable[bytes]) -> Iterator[bytes]:
    """All but the first `count` bytes."""
    for piece in pieces:
        if count < len(piece):
            yield piece[count:] if count > 0 else piece
        count -= len(piece)


def drain(pieces: Iterable[bytes]) -> None:
    for _ in pieces:
        pass
