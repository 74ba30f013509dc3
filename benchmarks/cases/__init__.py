"""Every case, in running order. Django must be set up before this is imported."""

from benchmarks.cases import (
    broadcast,
    compared,
    floors,
    idle,
    million,
    processes,
    races,
    tenfold,
    vacuum,
)

# The ones that write the most come last, where the disk's recovery disturbs nothing.
_MODULES = (compared, floors, races, tenfold, processes, idle, vacuum, broadcast, million)
CASES = {case.name: case for module in _MODULES for case in module.CASES}
SWEEPS = {case.name: case for case in compared.SWEEPS}
