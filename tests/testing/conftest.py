from tests.composition.conftest import settle  # noqa: F401
