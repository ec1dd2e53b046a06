"""Which seeds make a control, and which gains hold."""

import random

import pytest

from wfstdec.experiments import paper
from wfstdec.experiments.running import with_seeds
from wfstdec.experiments.seeds import ensemble_seeds, mean_and_spread, verdict


@pytest.mark.parametrize("seeds", range(1, 6))
@pytest.mark.parametrize("members", [2, 3, 4])
def test_each_seed_has_a_control_of_its_own(seeds, members):
    controls = [ensemble_seeds(seed, members, seeds) for seed in range(1, seeds + 1)]
    assert [control[0] for control in controls] == list(range(1, seeds + 1))
    assert all(len(set(control)) == members for control in controls)
    assert len(set(map(frozenset, controls))) == seeds


def test_runs_come_seed_by_seed():
    runs = with_seeds(paper.recipes("small"), 3, paper.SEED_ENSEMBLES)
    seeds = [int(run.assignments[-1].removeprefix("training.seed=")) for run in runs.values()]
    assert seeds == sorted(seeds)
    assert runs["pos-seed3"].name == runs["pos"].name
    assert list(runs)[-2:] == ["plain-seed4", "plain-seed5"]


@pytest.mark.parametrize(
    ("gains", "expected"),
    [
        ([9.0], "undecided"),
        ([1.0, 1.2, 0.8], "holds"),
        ([-1.0, -1.2, -0.8], "reversed"),
        ([0.1, 0.1, 3.0], "undecided"),
        ([0.0, 0.0, 0.0], "undecided"),
        ([*[5.0] * 9, -0.1], "undecided"),
    ],
)
def test_a_claim_must_hold_over_the_seeds(gains, expected):
    assert verdict(gains) == expected


@pytest.mark.parametrize("seeds", [2, 3, 4])
def test_noise_holds_one_time_in_twenty(seeds):
    generator = random.Random(seeds)
    trials = [verdict([generator.gauss(0, 1) for _ in range(seeds)]) for _ in range(3000)]
    assert 0.03 < trials.count("holds") / len(trials) < 0.06


def test_a_spread_is_the_standard_deviation():
    assert mean_and_spread([1.0, 2.0, 3.0], "+z.1f") == "+2.0 ± 1.0"
    assert mean_and_spread([1.0]) == "1.0"
