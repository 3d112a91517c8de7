"""Which rounds the benchmarks believe. Nothing here is timed."""

import itertools
import runpy

import pytest
from helpers import ROOT

ROUNDS = runpy.run_path(ROOT / "benchmarks" / "rounds.py")
QUIET = ROUNDS["Round"]([1.0, 2.0], [0.1, 0.1], busy_cores=0.1)


@pytest.mark.parametrize(
    "disturbance", [{"seconds": [1.0, 24.0]}, {"matrix_seconds": [0.1, 0.2]}, {"busy_cores": 1.0}]
)
def test_a_disturbed_round_is_dropped_even_if_it_came_first(disturbance):
    disturbed = QUIET._replace(**disturbance)
    rounds = iter([disturbed, QUIET, disturbed, QUIET])
    assert ROUNDS["quiet_rounds"](rounds.__next__, 2) == [QUIET, QUIET]


def test_a_machine_that_is_always_busy_gives_no_result():
    with pytest.raises(SystemExit, match="Only 0 of 6 rounds"):
        ROUNDS["quiet_rounds"](itertools.repeat(QUIET._replace(busy_cores=1.0)).__next__, 3)
