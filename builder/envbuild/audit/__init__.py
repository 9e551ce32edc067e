"""Checks an image's binaries against a card and a driver. It needs no GPU and runs none of them."""

from envbuild.audit.checks import Audit, audit

__all__ = ["Audit", "audit"]
