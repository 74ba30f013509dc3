"""Clusters that last for one run."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from scripts.errors import SetupError
from scripts.locks import lock, try_lock
from scripts.postgres.cluster import Cluster, end_abandoned_server
from scripts.postgres.folders import is_own_folder, temporary_root

PREFIX = "durable-tasks-run-"
OWNER_LOCK = "owner.lock"


@contextlib.contextmanager
def temporary_cluster(settings: Mapping[str, str] | None = None) -> Iterator[Cluster]:
    """A new running cluster, stopped and deleted on leaving the block."""
    with temporary_folder() as folder, Cluster(folder, settings=settings) as cluster:
        yield cluster


@contextlib.contextmanager
def temporary_folder() -> Iterator[Path]:
    """A folder for one cluster. If this run is killed, the next one deletes it."""
    root = temporary_root()
    _remove_abandoned(root)
    folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=root))
    # Locked before it gets its name, or another run could find it free in between.
    draft = folder / f"{OWNER_LOCK}.new"
    with lock(draft):
        try:
            draft.rename(folder / OWNER_LOCK)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned(root: Path) -> None:
    for folder in filter(is_own_folder, root.glob(f"{PREFIX}*")):
        # Another run may be removing it too, and a stubborn leftover is no reason to fail.
        with contextlib.suppress(OSError, SetupError):
            if (folder / OWNER_LOCK).exists() and (owner := try_lock(folder / OWNER_LOCK)):
                with owner, end_abandoned_server(folder):
                    shutil.rmtree(folder)
