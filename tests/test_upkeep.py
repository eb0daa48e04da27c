"""`verify`, `prune` and `delete`."""

import errno
import shutil
import time

import pytest

from archiver.state import store
from archiver.system import disk
from archiver.upkeep import removal
from tests.support.machine import backdate, files_in, manifests_in
from tests.test_masking import TOKEN


def test_verify_finds_damage_and_repair_mends_it_from_the_other_copy(machine, session, bucket):
    machine.hook(session)
    machine("push")
    machine.hook(session.says(TOKEN))
    machine("push")
    original = session.data
    session.path.unlink()
    assert "team: 2 snapshots, 2 segments: all whole" in machine("verify").out
    shared = {path.name for path in bucket.rglob("*.zst")} & {
        path.name for path in machine.store.rglob("*.zst")
    }
    [masked] = [path for path in bucket.rglob("*.zst") if path.name not in shared]
    masked.write_bytes(b"rot")
    next(machine.store.rglob(shared.pop())).unlink()
    shutil.rmtree(bucket / "v1" / "ada" / "log")

    faults = machine("verify", code=1).err
    assert [faults.count(word) for word in ("is missing", "is corrupt", "no log entry")] == [
        1,
        1,
        2,
    ]
    assert machine("verify", "--repair").out.count("Repaired") == 4

    machine("verify")
    assert machine.get(session.id) == original
    assert len(machine.json("list", "--from", "team")) == 2


def test_repair_says_when_it_has_no_sound_copy_and_drops_stale_log_entries(machine, session):
    other = machine.session().says("Other.")
    machine("save")
    session.path.unlink()
    next(machine.store.glob(f"v1/*/sessions/{session.id}/data/*")).write_bytes(b"rot")
    shutil.rmtree(machine.store / "v1" / "ada" / "sessions" / other.id)

    assert "no sound copy" in machine("verify", "--repair", code=1).err
    assert [row["session_id"] for row in machine.json("list")] == [session.id]


def test_prune_shows_asks_and_removes_only_old_sessions_for_good(machine, session):
    old = machine.session().says("Old.")
    backdate(old.path, 100)
    machine("save")

    for answer in (b"", b"n\n"):
        asked = machine("prune", "--older-than", "90d", stdin=answer, code=1)
        assert old.id in asked.out and "the only copy" in asked.out and session.id not in asked.out
    assert len(machine.json("list")) == 2
    machine("prune", "--older-than", "90 days", stdin=b"y\n")
    old.path.chmod(0o400)
    machine("save")
    machine.hook(old, "SessionEnd")

    assert not list(machine.store.rglob(f"*{old.id}*"))
    assert [row["session_id"] for row in machine.json("list")] == [session.id]
    old.path.chmod(0o600)
    machine("save", old.says("Back to life.").path)
    assert machine.get(old.id) == old.data
    assert "duration" in machine("prune", "--older-than", "90", code=2).err


def test_a_session_that_is_owed_is_not_pruned_and_a_tmpdir_is_no_safe_copy(
    machine, session, bucket
):
    machine("destination", "add", "scratch", "tmpdir:")
    unmounted = bucket.rename(bucket.with_name("unmounted"))
    machine.hook(session)
    machine("push", code=1)

    assert "still owed" in machine("prune", "--older-than", "0d", "--yes").err
    machine.kill_workers()
    unmounted.rename(bucket)
    assert "the only copy" in machine("delete", session.id, code=1).out
    machine("push")
    assert "uploaded" in machine("prune", "--older-than", "0d", "--yes").out
    assert files_in(machine.store) == [] and machine.get(session.id) == session.data


def test_prune_at_a_destination_spares_a_push_that_is_under_way(machine, session, bucket):
    backdate(session.path, 100)
    machine("save")
    machine("push", "--all")
    [segment] = bucket.rglob("*.zst")
    (arriving := segment.with_name(segment.name[:9] + "0" * 64 + ".zst")).write_bytes(b"x")

    machine("prune", "--older-than", "90d", "--from", "team", "--yes")
    machine("push", "--all")

    assert files_in(bucket) == [arriving]
    assert machine.get(session.id) == session.data


def test_a_deleted_session_stays_deleted_and_leaves_no_word_behind(machine, bucket):
    session, other = (
        machine.session().says("The xylophonist's secret."),
        machine.session().says("Other."),
    )
    machine.hook(session), machine.hook(other), machine("push")
    for place in ("team", "local"):
        assert machine.json("search", "xylophonist", "--from", place)
    assert "whole session" in machine("delete", f"{session.id}@2", "--yes", code=1).err

    machine("delete", session.id[:8], "--yes")
    assert len(manifests_in(bucket)) == 2
    machine("delete", session.id, "--from", "team", "--yes")
    machine.hook(session.says("Goodbye."), "SessionEnd")
    assert "1 deleted earlier" in machine("save").out
    machine("push", "--all")

    assert not any(b"xylophonist" in path.read_bytes() for path in files_in(machine.archiver_home))
    assert [row["session_id"] for row in machine.json("list")] == [other.id]
    machine.hook(session)
    assert machine.get(session.id) == session.data


def test_pruning_makes_room_on_a_full_disk(machine, session, monkeypatch):
    machine("save")
    write_all = disk.write_all

    def write_if_there_is_room(descriptor, blocks):
        if files_in(machine.store):
            raise OSError(errno.ENOSPC, "No space left on device")
        write_all(descriptor, blocks)

    monkeypatch.setattr(disk, "write_all", write_if_there_is_room)
    old, _ = removal.older_than(archive := store.open_store(), time.time_ns(), None)

    assert removal.remove(archive, old, deleting=False) == 1
    assert "Saved 0 snapshots" in machine("save").out


def test_deleting_on_a_disk_that_stays_full_leaves_no_hollow_snapshot(
    machine, session, monkeypatch
):
    machine("save")
    machine.hook(session.says("More."), trigger="auto")
    machine.kill_workers()
    found = removal.named(archive := store.open_store(), session.id)

    def refuse(descriptor, blocks):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(disk, "write_all", refuse)
        removal.remove(archive, found, deleting=True)

    machine("verify")
