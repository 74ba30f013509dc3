from tests.side.conftest import live, settle  # noqa: F401
