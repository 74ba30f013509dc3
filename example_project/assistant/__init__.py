"""A support assistant whose answers stream in and survive crashes. See workflows.py."""
