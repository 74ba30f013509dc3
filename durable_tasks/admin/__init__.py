"""The pages of the admin. What they say comes from `insight`."""

from django.contrib import admin

from durable_tasks.admin.executions import ExecutionAdmin
from durable_tasks.models import Execution

__all__ = ["ExecutionAdmin"]

admin.site.register(Execution, ExecutionAdmin)
