import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest
from django.conf import settings
from django.db import connection

from tests.support.processes import ROOT

SETTINGS = "tests.browser.settings"
BROWSERS = ("chromium", "chromium-browser", "google-chrome")

# These need the example's settings, which `make test-browser` gives them.
collect_ignore_glob = [] if settings.SETTINGS_MODULE == SETTINGS else ["test_*.py"]


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import expect, sync_playwright

    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        pytest.fail(f"None of {BROWSERS} is on PATH. Install one, or set CHROMIUM to its path.")
    expect.set_options(timeout=30_000)
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        # Playwright keeps an event loop on this thread, which Django takes for async code.
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="session")
def django_db_modify_db_settings(browser):
    """Starts the browser first, so that the database is made and dropped inside its loop."""


@pytest.fixture
def environment(transactional_db):
    """For another process that is to use the test's database."""
    return os.environ | {
        "DJANGO_SETTINGS_MODULE": SETTINGS,
        "TEST_DATABASE_NAME": connection.settings_dict["NAME"],
    }


@pytest.fixture
def start_worker(environment):
    def start():
        command = [sys.executable, "-m", "django", "run_durable_worker"]
        process = stack.enter_context(subprocess.Popen(command, cwd=ROOT, env=environment))
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        yield start


@pytest.fixture
def worker(start_worker):
    return start_worker()


@pytest.fixture
def site_url(live_server):
    return live_server.url


@pytest.fixture
def page(browser, site_url, admin_user):
    """Logged in. A script's error, a missing file or a request to elsewhere fails the test."""
    faults = []

    def guard(route):
        if route.request.url.startswith(site_url):
            route.continue_()
        else:
            faults.append(route.request.url)
            route.abort()

    def check(response):
        if response.status >= 400 and not response.url.endswith("favicon.ico"):
            faults.append(f"{response.status} {response.url}")

    with browser.new_context(base_url=site_url) as context:
        context.route("**", guard)
        context.on("response", check)
        context.on("weberror", lambda failure: faults.append(failure.error))
        tab = context.new_page()
        tab.goto("/admin/login/?next=/admin/")
        tab.get_by_label("Username").fill(admin_user.username)
        tab.get_by_label("Password").fill("password")
        tab.get_by_role("button", name="Log in").click()
        tab.wait_for_url("/admin/")
        yield tab
    assert faults == []
