"""The example project as it is, on a test database of its own."""

import os

from example_project.settings import *  # noqa: F403
from example_project.settings import DATABASES

DATABASES["default"]["TEST"] = {"NAME": f"test_durable_browser_{os.getpid()}"}
# Set for the worker, which is another process.
DATABASES["default"]["NAME"] = os.environ.get("TEST_DATABASE_NAME", DATABASES["default"]["NAME"])
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
