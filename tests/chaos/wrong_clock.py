"""Sets this process's wall clock wrong, as far as Python code can tell."""

import ctypes
import gc
import logging
import time
from datetime import datetime


def true_time() -> float:
    """The machine's time, which the servers share and `install` leaves alone."""
    return time.clock_gettime(time.CLOCK_REALTIME)


def install(skew: float) -> None:
    time.time = lambda: true_time() + skew
    time.time_ns = lambda: int(time.time() * 1e9)
    # A subclass in its place would miss earlier imports and fail exact type checks.
    (attributes,) = gc.get_referents(datetime.__dict__)
    attributes["now"] = classmethod(lambda cls, tz=None: cls.fromtimestamp(time.time(), tz))
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(datetime))
    # So that the logs of all workers can be read side by side.
    logging.Formatter.converter = staticmethod(lambda seconds: time.localtime(seconds - skew))
