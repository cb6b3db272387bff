"""A quick, seeded share of what `fuzz` does: every mutant gives a result or a clear refusal."""

from random import Random

import pytest

from tests.hard_inputs.targets import TARGETS

MUTANTS = {"archive": 400, "script": 200, "arrays": 150, "onnx": 120}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", TARGETS)
def test_mutants_give_a_result_or_a_refusal(kind, in_tmp_path):
    target, random = TARGETS[kind], Random(0)
    seeds = list(target.seeds())
    outcomes = set()
    for _ in range(MUTANTS.get(kind, 100)):
        name, data = random.choice(seeds)
        for _ in range(random.choice([1, 1, 2, 3])):
            data = target.mutate(data, random)
        outcomes.add(target.attempt(name, data))
    assert outcomes == {True, False}
