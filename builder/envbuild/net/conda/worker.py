"""One solve with rattler, as a program: a question on standard input, and the answer on standard output.

rattler takes its certificates and proxies from the environment alone, and needs an event loop of its own.
"""

import asyncio
import json
import os
import sys
from typing import Any

import rattler
from rattler.exceptions import SolverError


async def _solve(question: dict[str, Any]) -> list[dict[str, Any]]:
    machine = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in question["machine"].items()
    ]
    config = rattler.Config.from_toml("" if question["checks_certificate"] else "tls-no-verify = true")
    client = rattler.Client.from_config(config, headers=question["headers"], user_agent="envbuild")
    records = await rattler.solve(
        [rattler.Channel(question["url"])],
        question["specs"],
        gateway=rattler.Gateway(cache_dir=question["cache"], client=client),
        platforms=[question["subdir"], "noarch"],
        virtual_packages=machine,
        channel_relations="disabled",
    )
    return [
        {
            "name": record.name.normalized,
            "version": str(record.version),
            "path": f"{record.subdir}/{record.file_name}",
            "size": record.size,
            "sha256": record.sha256.hex() if record.sha256 else None,
        }
        for record in records
    ]


def _answer(question: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"packages": asyncio.run(_solve(question))}
    except SolverError as error:
        return {"conflict": str(error)}
    except Exception as error:  # rattler's errors have no common base.
        return {"failure": str(error)}


if __name__ == "__main__":
    print(json.dumps(_answer(json.load(sys.stdin))), flush=True)
    os._exit(0)  # rattler's threads may still call into an interpreter that is shutting down.
