"""A run whose calls overlap: one with spawned steps, or with an async body.

The `scheduler` has the calls that are under way, and gives the body their outcomes in one order.
Its `host` is the worker or the test kit, which supplies threads, commits and time.
"""
