"""Makes a pydantic-ai agent durable when an async body runs it."""

from django.core.exceptions import ImproperlyConfigured

try:
    from durable_tasks.contrib.pydantic_ai.durability import DurableTasksDurability
except ImportError as error:
    if (error.name or "").partition(".")[0] != "pydantic_ai":
        raise
    raise ImproperlyConfigured(
        f"durable_tasks.contrib.pydantic_ai cannot import pydantic-ai ({error}). Install it with "
        "`pip install 'django-durable-tasks[pydantic-ai]'`. If it is there already, install the "
        "version that this adapter was tested with: `pip install 'pydantic-ai-slim==2.85.*'`."
    ) from error

__all__ = ["DurableTasksDurability"]
