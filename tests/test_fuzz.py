"""`make fuzz` runs outside CI. This keeps it able to run."""

from contextlib import suppress
from random import Random

import pytest

from fuzz.mutations import mutate
from fuzz.targets import TARGETS
from loop import LoopError


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_reads_its_first_seed_and_survives_a_few_mutations(name, tmp_path):
    target, random = TARGETS[name], Random(0)
    seeds = target.seeds()
    target.parse(seeds[0], tmp_path)
    mutated = [mutate(random.choice(seeds), seeds, random) for _ in range(5)]
    assert set(mutated) - set(seeds)
    for content in mutated:
        with suppress(LoopError):
            target.parse(content, tmp_path)
