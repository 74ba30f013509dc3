"""The failure that a developer can fix from its message alone."""


class SetupError(Exception):
    """Something is missing or wrong on this machine. Shown without a traceback."""
