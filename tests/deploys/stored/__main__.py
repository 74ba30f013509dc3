"""Writes the snapshot of this version: `python -m tests.deploys.stored`, with DATABASE_URL set.

Run it for each release, and keep the snapshots of the earlier ones as they are. Between releases,
`--unreleased` pins what is new in a file that it may replace, and that the next release's replaces.
"""

import os
import sys
from importlib.metadata import version
from pathlib import Path

import django


def main():
    path = unreleased = Path(__file__).with_name("unreleased.json")
    if sys.argv[1:] != ["--unreleased"]:
        path = path.with_name(f"{version('django-durable-tasks')}.json")
        if path.exists():
            sys.exit(f"{path.name} exists. Raise the version, or pass --unreleased.")
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    from django.test.utils import setup_databases, teardown_databases

    from durable_tasks.testing import Durable
    from tests.deploys.stored import scene, snapshot

    databases = setup_databases(verbosity=0, interactive=False, serialized_aliases=())
    try:
        with snapshot.project() as code, Durable() as durable:
            path.write_text(snapshot.dump(scene.arrange(durable, code)))
    finally:
        teardown_databases(databases, verbosity=0)
    if path != unreleased:
        unreleased.unlink(missing_ok=True)
    print(f"Wrote {path.name}")


if __name__ == "__main__":
    main()
