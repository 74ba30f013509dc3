"""What the scripts keep in a checkout, tried on a copy whose path is long and has a space."""

import os
import subprocess

import pytest

COUNT_RUNS = """
import psycopg
from scripts.postgres import kept_database
with kept_database() as url, psycopg.connect(url) as connection:
    connection.execute("CREATE TABLE IF NOT EXISTS runs (); INSERT INTO runs DEFAULT VALUES")
    print(connection.execute("SELECT count(*) FROM runs").fetchone()[0])
"""


def test_kept_database_lasts_until_clean(checkout, python, server, monkeypatch):
    monkeypatch.delenv("DATABASE_URL", raising=False)
    monkeypatch.setenv("POSTGRES_BIN", str(server.binaries.folder))

    outputs = [python("-c", COUNT_RUNS, cwd=checkout).communicate() for _ in range(2)]
    outside = (checkout / ".dev" / "outside").readlink()
    python("-m", "scripts.clean", cwd=checkout).communicate()

    assert outputs == [("1\n", ""), ("2\n", "")]
    assert not outside.exists()
    assert not (checkout / ".dev").exists()


def test_secret_is_stable_and_private(checkout, python):
    script = "from scripts.checkout import kept_secret; print(kept_secret('password'))"
    first, second = (python("-c", script, cwd=checkout).communicate()[0] for _ in range(2))
    assert first == second
    assert len(first) > 20
    assert (checkout / ".dev" / "password").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("port", ["eighty", "0", "70000"])
def test_serve_names_a_bad_port(checkout, python, monkeypatch, port):
    monkeypatch.setenv("PORT", port)
    _, errors = python("-m", "scripts.serve", cwd=checkout).communicate()
    assert errors.startswith(f"error: PORT is '{port}'")


def test_serve_names_a_busy_port(checkout, python, server, monkeypatch):
    monkeypatch.setenv("PORT", str(server.port))
    _, errors = python("-m", "scripts.serve", cwd=checkout).communicate()
    assert errors.startswith(f"error: cannot listen on port {server.port}")


def test_old_python_is_named_before_anything_is_made(checkout):
    old = checkout / "python3.9"
    old.write_text('#!/bin/sh\n[ "$1" = --version ] && echo Python 3.9.2\n')
    old.chmod(0o755)

    answer = subprocess.run(
        ["make", "test", f"PYTHON={old}"],
        cwd=checkout,
        env={"PATH": os.environ["PATH"]},
        capture_output=True,
        text=True,
    )

    assert answer.returncode != 0
    assert f"Python 3.11 or later is needed, but '{old}' is Python 3.9.2" in answer.stderr
    assert not (checkout / ".venv").exists()
