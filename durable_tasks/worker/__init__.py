"""Threads, polling, heartbeat and shutdown. It knows when to run, not what running means."""
