"""Programs that the machine lacks, from conda-forge."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

from scripts.checkout import dev_folder
from scripts.errors import SetupError
from scripts.locks import lock


def fetch(spec: str, prefix: Path, otherwise: str) -> Path:
    """Return the folder of programs, after installing them if this is the first call."""
    complete = prefix / ".installed-at"
    with lock(dev_folder() / "conda-forge.lock"):
        # The programs hold their own path, so a moved checkout needs them installed again.
        if not complete.exists() or complete.read_text() != str(prefix):
            print(f"Fetching {spec} from conda-forge (once) ...", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            umask = os.umask(0o022)  # Another account may have to run them.
            try:
                asyncio.run(_install(spec, prefix))
            except Exception as error:  # rattler's errors share no base class.
                raise SetupError(
                    f"could not fetch {spec} from conda-forge: {error}\nTry again, or {otherwise}."
                ) from error
            finally:
                os.umask(umask)
            complete.write_text(str(prefix))
    return prefix / "bin"


async def _install(spec: str, prefix: Path) -> None:
    import rattler  # Large, and most runs never need it.

    cache = dev_folder() / "conda-cache"
    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)
    shutil.rmtree(cache)
