import pytest

from scripts.run_tests import overall_status, plan


@pytest.mark.parametrize(
    "options", [[], ["-x"], ["-k", "tests"], ["--ignore", "tests/scripts"], ["--ignore=tests/a"]]
)
def test_options_go_to_both_suites(options):
    assert plan(options) == {
        "tests": ["tests", *options],
        "example_project": ["example_project", *options],
    }


def test_path_runs_only_its_own_suite():
    assert plan(["-x", "./tests/a.py::test_b"]) == {"tests": ["./tests/a.py::test_b", "-x"]}


def test_paths_in_both_suites_are_split():
    assert plan(["example_project/b", "tests/a"]) == {
        "tests": ["tests/a"],
        "example_project": ["example_project/b"],
    }


@pytest.mark.parametrize(
    ("statuses", "filtered", "expected"),
    [
        ([0, 0], False, 0),
        ([0, 1], False, 1),
        ([0, 5], False, 5),
        ([0, 5], True, 0),
        ([5, 5], True, 5),
    ],
)
def test_empty_suite_passes_only_under_a_filter_that_matched_elsewhere(
    statuses, filtered, expected
):
    assert overall_status(statuses, filtered=filtered) == expected
