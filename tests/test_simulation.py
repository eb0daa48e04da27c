"""Crashes, full disks, lost replies, wrong clocks and expiry, in any order."""

from itertools import count

import pytest

from archiver.capture import seal
from archiver.format import keys
from archiver.system import posix
from archiver.upkeep import removal
from tests.support import simulation
from tests.support.simulation import compacts, pushes, simulate, world_of


@pytest.mark.parametrize("first_seed", range(0, 300, 100))
def test_random_histories_keep_every_promise(first_seed):
    for seed in range(first_seed, first_seed + 100):
        simulate(seed)


@pytest.mark.parametrize("fault", ["crash", "full disk"])
@pytest.mark.parametrize(
    "name",
    ["compacts", "saves", "pushes", "prunes_here", "prunes_there", "deletes_here", "deletes_there"],
)
def test_a_fault_at_each_write_and_each_call_loses_nothing(name, fault):
    for countdown in count():
        with world_of(seed=1) as world:
            world.sessions["a"][1:] = []
            for action in (compacts, compacts, pushes, *[simulation.waits] * 4):
                world.act("a", action)
            if name == "pushes":
                world.act("a", compacts)
            struck = world.act("a", getattr(simulation, name), fault, countdown)
            world.act("a", compacts)
        if not struck:
            break
    assert countdown > 0


def drop_the_ticket_first(patch):
    real = seal.read_ticket

    def read(descriptor):
        posix.remove(seal.spool.waiting()[0])
        return real(descriptor)

    patch.setattr(seal, "read_ticket", read)


def prune_what_is_owed(patch):
    patch.setattr(removal, "_owed_sessions", set)


def build_on_old_segments(patch):
    patch.setattr(keys, "REUSE_DAYS", 1000)


@pytest.mark.parametrize(
    "plant", [drop_the_ticket_first, prune_what_is_owed, build_on_old_segments]
)
def test_the_simulation_catches_a_planted_bug(monkeypatch, plant):
    plant(monkeypatch)

    with pytest.raises(AssertionError, match=r"is not in|still owed|hollow"):
        for seed in range(1000):
            simulate(seed)
