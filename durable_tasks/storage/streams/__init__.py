"""Streams: appending what steps write, and reading it a page at a time."""
