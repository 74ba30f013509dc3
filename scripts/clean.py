"""Delete `.dev/`: the fetched PostgreSQL, and the data and login of `make serve`."""

import shutil

from scripts.checkout import DEV
from scripts.entry import run_script
from scripts.postgres.folders import remove_outside_folder
from scripts.serve import serve_lock


def main() -> int:
    with serve_lock():
        remove_outside_folder()
        shutil.rmtree(DEV)
    return 0


if __name__ == "__main__":
    run_script(main)
