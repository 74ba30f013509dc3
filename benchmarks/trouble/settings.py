import json
import os

import environ

SECRET_KEY = "trouble"
USE_TZ = True
TIME_ZONE = "UTC"
INSTALLED_APPS = ["durable_tasks", "benchmarks.trouble"]
DATABASES = {"default": environ.Env().db("TROUBLE_DATABASE_URL", default="postgres:///unset")}
DURABLE_TASKS = json.loads(os.environ.get("TROUBLE_DURABLE_TASKS", "{}"))
