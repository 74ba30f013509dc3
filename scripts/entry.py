"""How every script starts and ends."""

import signal
import sys
from collections.abc import Callable
from types import FrameType
from typing import NoReturn

from scripts.errors import SetupError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_script(main: Callable[[], int]) -> NoReturn:
    """Exit with `main`'s status. A stop signal unwinds it, so its `with` blocks clean up."""
    for number in STOP_SIGNALS:
        signal.signal(number, _unwind)
    try:
        sys.exit(main())
    except SetupError as error:
        sys.exit(f"error: {error}")


def _unwind(number: int, frame: FrameType | None) -> NoReturn:
    # A second Ctrl-C must not cut the clean-up short. Every wait in it has a limit.
    for each in STOP_SIGNALS:
        signal.signal(each, lambda *_: None)
    raise SystemExit(128 + number)
