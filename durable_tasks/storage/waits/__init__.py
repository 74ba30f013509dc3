"""Subscriptions, and the waits on them. `registration` gives every wait its outcome."""
