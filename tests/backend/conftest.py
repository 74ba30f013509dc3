import django

# Django's Tasks API came with 6.0.
collect_ignore = [] if django.VERSION >= (6, 0) else ["test_backend.py"]
