import django

# Imported so that these also run where the package, and so its entry point, is not installed.
from durable_tasks.testing.plugin import durable  # noqa: F401

# Django's Tasks API came with 6.0.
collect_ignore = [] if django.VERSION >= (6, 0) else ["test_backend.py"]
