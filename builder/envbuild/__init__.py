"""Locked, tested torch and bitsandbytes images from hardware profiles.

>>> import envbuild
>>> envbuild.make("cpu").verdict
'verified'
"""

from importlib import import_module

from envbuild.base.errors import EnvbuildError, UsageError

# Each name is imported on first use, so that the command line starts at once.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from envbuild.api.audit import audit_profile as audit_profile
    from envbuild.api.build import build as build
    from envbuild.api.bundle import make_bundle as make_bundle
    from envbuild.api.cache import cache_usage as cache_usage
    from envbuild.api.cache import prune_cache as prune_cache
    from envbuild.api.doctor import diagnose_environment as diagnose_environment
    from envbuild.api.doctor import diagnose_text as diagnose_text
    from envbuild.api.export import export as export
    from envbuild.api.fleet import render_jobs as render_jobs
    from envbuild.api.fleet import smoke_fleet as smoke_fleet
    from envbuild.api.init import init as init
    from envbuild.api.install import install as install
    from envbuild.api.install_here import install_here as install_here
    from envbuild.api.list import list_profiles as list_profiles
    from envbuild.api.lock import lock_profile as lock_profile
    from envbuild.api.publish import pull as pull
    from envbuild.api.publish import push as push
    from envbuild.api.publish import verify as verify
    from envbuild.api.result import Result as Result
    from envbuild.api.run import run as run
    from envbuild.api.run import run_in_venv as run_in_venv
    from envbuild.api.smoke import make as make
    from envbuild.api.smoke import smoke as smoke
    from envbuild.base.progress import Progress as Progress
    from envbuild.model.session import load_profile as load_profile

_NAMES_BY_MODULE = {
    "api.audit": ["audit_profile"],
    "api.build": ["build"],
    "api.bundle": ["make_bundle"],
    "api.cache": ["cache_usage", "prune_cache"],
    "api.doctor": ["diagnose_environment", "diagnose_text"],
    "api.export": ["export"],
    "api.fleet": ["render_jobs", "smoke_fleet"],
    "api.init": ["init"],
    "api.install": ["install"],
    "api.install_here": ["install_here"],
    "api.list": ["list_profiles"],
    "api.lock": ["lock_profile"],
    "api.publish": ["pull", "push", "verify"],
    "api.result": ["Result"],
    "api.run": ["run", "run_in_venv"],
    "api.smoke": ["make", "smoke"],
    "base.progress": ["Progress"],
    "model.session": ["load_profile"],
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
__all__ = ["EnvbuildError", "UsageError", *_MODULES]


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'envbuild' has no attribute {name!r}")
    return getattr(import_module(f"envbuild.{_MODULES[name]}"), name)
