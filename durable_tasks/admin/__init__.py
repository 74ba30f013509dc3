"""A read-only window on executions.

`stored`, `branches`, `history` and `overview` turn rows into plain text and know no HTML.
"""

from django.contrib import admin

from durable_tasks.admin.executions import ExecutionAdmin
from durable_tasks.models import Execution

__all__ = ["ExecutionAdmin"]

admin.site.register(Execution, ExecutionAdmin)
