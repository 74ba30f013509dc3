import pytest

from scripts.errors import SetupError
from scripts.postgres import binaries, find_binaries
from scripts.postgres.temporary import temporary_folder


@pytest.fixture
def machine(monkeypatch):
    """A folder that stands for a machine with no PostgreSQL yet."""
    with temporary_folder() as folder:
        folder.chmod(0o755)
        monkeypatch.delenv("POSTGRES_BIN", raising=False)
        monkeypatch.setenv("PATH", str(folder / "bin"))
        monkeypatch.setattr(binaries, "USUAL_PLACES", [f"{folder}/pg-*"])
        monkeypatch.setattr(binaries, "_fetch", lambda: install(folder / "fetched", 18))
        yield folder


def install(folder, version, programs=("initdb", "postgres")):
    for program in programs:
        write_program(folder / program, f"{program} (PostgreSQL) {version}.1")
    return folder


def write_program(path, output):
    path.parent.mkdir(exist_ok=True)
    path.parent.chmod(0o755)
    path.write_text(f"#!/bin/sh\necho '{output}'\n")
    path.chmod(0o755)


def test_path_comes_before_a_newer_version_elsewhere(machine):
    install(machine / "bin", 14)
    install(machine / "pg-17", 17)
    assert find_binaries().folder == machine / "bin"


def test_pg_config_is_asked(machine):
    write_program(machine / "bin" / "pg_config", install(machine / "custom", 16))
    assert find_binaries().folder == machine / "custom"


def test_newest_complete_installation_in_the_usual_places_wins(machine):
    for version in (9, 15, 16):
        install(machine / f"pg-{version}", version)
    install(machine / "pg-17", 17, programs=["initdb"])
    assert find_binaries().version == 16


def test_too_old_an_installation_leads_to_a_fetch(machine):
    install(machine / "bin", 13)
    assert find_binaries().folder == machine / "fetched"


def test_postgres_bin_can_ask_for_a_fetch_despite_an_installation(machine, monkeypatch):
    install(machine / "bin", 17)
    monkeypatch.setenv("POSTGRES_BIN", "conda-forge")
    assert find_binaries().folder == machine / "fetched"


@pytest.mark.parametrize(("name", "complaint"), [("old", "PostgreSQL 13"), ("typo", "typo/initdb")])
def test_unusable_postgres_bin_is_an_error_and_no_fallback(machine, monkeypatch, name, complaint):
    install(machine / "bin", 17)
    install(machine / "old", 13)
    monkeypatch.setenv("POSTGRES_BIN", str(machine / name))
    with pytest.raises(SetupError, match=f"{complaint}.*Set POSTGRES_BIN"):
        find_binaries()
