"""These tests need PgBouncer, and so are collected only by `make test-pooler`."""


def pytest_ignore_collect(config):
    return None if config.pluginmanager.has_plugin("tests.pooler.plugin") else True
