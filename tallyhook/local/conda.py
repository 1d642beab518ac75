"""The installer that `binaries` runs: a conda-forge package and what it needs, into a prefix."""

import asyncio
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def create(spec: str, prefix: Path) -> None:
    downloads = prefix.parent / "downloads"
    gateway = Gateway(cache_dir=downloads / "index")
    records = await solve(["conda-forge"], [spec], gateway=gateway, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, cache_dir=downloads / "packages", execute_link_scripts=False, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(sys.argv[1], Path(sys.argv[2])))
