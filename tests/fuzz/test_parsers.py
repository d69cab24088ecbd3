"""The quick, seeded form of the fuzz runs. A target fails by raising."""

import random

import pytest

from tests.fuzz.targets import FOUND, TARGETS

MUTANTS = 200
EDGES = [
    b"\0",
    b"\xff",
    b"\x7f",
    b"\x80",
    b"\0" * 4,
    b"\xff" * 4,
    b"\xff" * 8,
    b"NNRP",
    b'"',
    b"[",
    b"-",
    b"\n",
    b"\x1b",
]


def mutated(rng, seeds):
    data = bytearray(rng.choice(seeds))
    for _ in range(rng.choice([1, 1, 2, 8])):
        at, donor = rng.randrange(len(data) + 1), rng.choice(seeds)
        piece = rng.choice([rng.randbytes(1), rng.choice(EDGES), donor[rng.randrange(len(donor)) :][:60], b""])
        # Most changes keep the length, or little would get past the first length field.
        data[at : at + rng.choice([len(piece), len(piece), len(piece), 0, rng.randrange(40)])] = piece
    return bytes(data)


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_samples_raise_nothing_and_some_are_still_read(name):
    target, rng = TARGETS[name], random.Random(name)
    seeds = list(target.seeds())
    for path in FOUND.glob(f"{name}.*"):
        target.take(path.read_bytes())
    assert any([target.take(mutated(rng, seeds)) for _ in range(MUTANTS)])  # noqa: C419 - every mutant must run


@pytest.mark.parametrize("name", TARGETS)
def test_every_sample_reaches_the_end_of_its_parser(name):
    assert all(map(TARGETS[name].take, TARGETS[name].seeds()))
