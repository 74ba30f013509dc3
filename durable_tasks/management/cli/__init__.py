"""The parts of `manage.py durable`."""
