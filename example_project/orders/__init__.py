"""An order saga: reserve, take payment, ship, or undo it all. See workflows.py."""
