"""Connections for the engine's own threads."""

from typing import Any

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from durable_tasks import conf


def dedicate(timeout: float) -> BaseDatabaseWrapper:
    """Give this thread a connection for the engine alone, outside any pool of the project's."""
    alias = conf.get().database
    settings: dict[str, Any] = dict(connections.settings[alias])
    options = {
        # After a failover, pass over a listed host that no longer takes writes.
        "target_session_attrs": "read-write",
        **settings["OPTIONS"],
    }
    options.pop("pool", None)
    settings.update(OPTIONS=options, AUTOCOMMIT=True, CONN_HEALTH_CHECKS=False)
    wrapper = connections[alias] = type(connections[alias])(settings, alias)
    limit_connecting(wrapper, timeout)
    return wrapper


def limit_connecting(wrapper: BaseDatabaseWrapper, timeout: float) -> None:
    """A server that never answers must not hold a thread for the driver's two minutes."""
    # Copied, since all threads share the settings.
    options = {"connect_timeout": max(int(timeout), 2), **wrapper.settings_dict["OPTIONS"]}
    wrapper.settings_dict = wrapper.settings_dict | {"OPTIONS": options}
