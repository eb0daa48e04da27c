"""Crashes, full disks, lost replies, wrong clocks and expiry, in any order."""

import sys
from itertools import count

import pytest
from msgspec.structs import replace

from archiver.agents import trail
from archiver.capture import seal, tidying
from archiver.format import keys
from archiver.state.decisions import Decisions
from archiver.system import disk
from archiver.transfer import confirming, permission, queues, upload
from tests.support import actions
from tests.support.actions import compacts, pushes
from tests.support.simulation import simulate, world_of


def test_a_few_random_histories_keep_every_promise():
    for seed in range(10):
        simulate(seed)


@pytest.mark.parametrize("first_seed", range(10, 210, 50))
@pytest.mark.posix
def test_many_random_histories_keep_every_promise(first_seed):
    for seed in range(first_seed, first_seed + 50):
        simulate(seed)


@pytest.mark.posix
def test_a_session_that_outlives_expiry_stays_whole_by_building_on_no_old_segment(monkeypatch):
    def simulate_all():
        for seed in range(20):
            simulate(seed, actions.AGEING, steps=50)

    simulate_all()

    monkeypatch.setattr(keys, "REUSE_DAYS", 1000)
    with pytest.raises(AssertionError, match="hollow"):
        simulate_all()


@pytest.mark.parametrize("fault", ["crash", "full disk"])
@pytest.mark.parametrize(
    "name",
    [
        "compacts",
        "finishes_turns",
        "saves",
        "pushes",
        "prunes_here",
        "prunes_there",
        "deletes_here",
        "deletes_there",
    ],
)
@pytest.mark.posix
def test_a_fault_at_each_write_and_each_call_loses_nothing(name, fault):
    for countdown in count():
        with world_of(seed=1) as world:
            world.sessions["a"][1:] = []
            for action in (compacts, compacts, pushes, *[actions.waits] * 4):
                world.act("a", action)
            if name == "pushes":
                world.act("a", compacts)
            struck = world.act("a", getattr(actions, name), fault, countdown)
            world.act("a", compacts)
        if not struck:
            break
    assert countdown > 0


def drop_the_ticket_first(patch):
    real = seal.read_ticket

    def read(descriptor):
        disk.remove(seal.spool.waiting()[0])
        return real(descriptor)

    patch.setattr(seal, "read_ticket", read)


def prune_what_is_owed(patch):
    patch.setattr(queues, "owed_sessions", set)


def look_only_at_the_first_folder(patch):
    real = trail.Trail._follow
    patch.setattr(trail.Trail, "_follow", lambda self, row: self.first or real(self, row))


def believe_the_folder_that_a_fork_stamps(patch):
    real = trail.Trail._follow
    patch.setattr(
        trail.Trail, "_follow", lambda self, row: real(self, replace(row, workspace=None))
    )


def take_a_fresh_file_for_a_new_session(patch):
    patch.setattr(permission, "active_ns", lambda stored, manifest: keys.time_of(manifest.id))


def forget_deletions(patch):
    patch.setattr(Decisions, "mark_deleted_from", lambda self, place: None)
    patch.setattr("archiver.format.archive.Archive.deleted_sessions", lambda self, user: set())


def trust_receipts_when_blind(patch):
    real = upload.SessionUpload._ensure

    def ensure(self, piece, tags):
        known = self._is_blind and self._receipt.segments.get(piece.identity)
        return known or real(self, piece, tags)

    patch.setattr(upload.SessionUpload, "_ensure", ensure)


def tidy_under_a_hook(patch):
    patch.setattr(tidying.spool, "waiting", _unless_called_by("tidy", tidying.spool.waiting))


def _unless_called_by(name, real):
    return lambda *given: [] if sys._getframe(1).f_code.co_name == name else real(*given)


def call_everything_uploaded(patch):
    patch.setattr(confirming, "ONLY_COPY", confirming.Answer(confirming.Safety.NOTHING, "uploaded"))


@pytest.mark.parametrize(
    ("plant", "symptom"),
    [
        (drop_the_ticket_first, "is not in"),
        (prune_what_is_owed, "is not in team"),
        (look_only_at_the_first_folder, "a private row"),
        (believe_the_folder_that_a_fork_stamps, "a private row"),
        (take_a_fresh_file_for_a_new_session, "a private row"),
        (forget_deletions, "a deleted session is back"),
        (trust_receipts_when_blind, "hollow"),
        (tidy_under_a_hook, "hollow|is not in"),
        (call_everything_uploaded, "wrongly called uploaded"),
    ],
)
@pytest.mark.posix
def test_the_simulation_catches_a_planted_bug(monkeypatch, plant, symptom):
    plant(monkeypatch)

    with pytest.raises(AssertionError, match=symptom):
        for seed in range(1000):
            simulate(seed)
