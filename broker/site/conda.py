"""Installing a program from conda-forge, once for each user."""

import asyncio
import fcntl
import os
import shutil
import sys
from pathlib import Path

import platformdirs


def get_download_directory(package: str, data_dir: Path) -> Path:
    """Return a directory shared by a user's data directories, so each demo reuses the download."""
    name = f"outcome-broker-{package}"
    if os.geteuid() == 0:  # The account that runs the binaries cannot enter root's directories.
        return Path("/var/lib") / name
    if os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111 (Path's raises with no home)
        return platformdirs.user_data_path(name)
    return data_dir / package


def install_package(
    package: str, version: str, data_dir: Path, *, with_dependencies: bool = True
) -> Path:
    """Return the `bin` directory of `package`, which is downloaded unless it is installed.

    `version` is a prefix, such as "17". Concurrent callers wait for one download.
    """
    downloads = get_download_directory(package, data_dir)
    prefix = downloads / version
    umask = os.umask(0o022)  # Another account may have to run these.
    try:
        downloads.mkdir(parents=True, exist_ok=True)
        with (downloads / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (prefix / "complete").exists():
                print(f"Downloading {package} {version} from conda-forge, once.", file=sys.stderr)
                asyncio.run(_solve_and_install(package, version, prefix, with_dependencies))
                (prefix / "complete").touch()
    finally:
        os.umask(umask)
    return prefix / "bin"


async def _solve_and_install(
    package: str, version: str, prefix: Path, with_dependencies: bool
) -> None:
    import rattler  # Large, and needed at most once on a machine.

    cache = prefix.parent / "cache"
    records = await rattler.solve(
        ["conda-forge"],
        [f"{package} {version}.*"],
        gateway=rattler.Gateway(cache_dir=cache),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    if not with_dependencies:
        records = [record for record in records if record.name.normalized == package]
    await rattler.install(records, prefix, cache_dir=cache, show_progress=False)
    shutil.rmtree(cache, ignore_errors=True)
