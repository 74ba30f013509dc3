"""A worker that imports this waits at a lock for as long as a test holds it."""

from durable_tasks.storage.postgres import db

db.LOCK_PATIENCE_MS = 0
