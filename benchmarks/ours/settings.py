import json
import os

import environ

SECRET_KEY = "benchmarks"
ALLOWED_HOSTS = ["localhost"]
USE_TZ = True
INSTALLED_APPS = ["durable_tasks", "benchmarks.ours"]
DATABASES = {"default": environ.Env().db("BENCH_DATABASE_URL")}
DURABLE_TASKS = json.loads(os.environ.get("BENCH_DURABLE_TASKS", "{}"))
