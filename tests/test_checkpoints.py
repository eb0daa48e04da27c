"""Every finished turn is saved, and costs next to nothing once a later snapshot holds it."""

import json
import random
import time

import pytest

import archiver
from archiver.capture import spool, tickets, worker
from archiver.format import checkpoints, cutting, keys
from archiver.system.text import byte_size
from archiver.transfer import queueing
from tests.support.inside import finish_turn, run_hook
from tests.support.machine import everything_in, files_in, manifests_in


def turns(session, count):
    for number in range(count):
        finish_turn(session.says(f"Turn {number}.").replies("Done.", tokens=1000 + number))


def size_of(folder):
    return sum(path.stat().st_size for path in files_in(folder))


def test_a_turn_is_saved_by_its_own_worker(machine, session):
    done = machine.hook(session, "Stop")
    machine.settle()

    assert done.out == done.err == ""
    [manifest] = manifests_in(machine.store)
    assert (manifest["event"], manifest["token_count"]) == ("Stop", 1000)
    assert machine.get(session.id) == session.data


@pytest.mark.parametrize("is_after_first_look", [False, True])
def test_a_row_and_a_file_that_come_just_after_the_hook_are_in_it(
    machine, session, monkeypatch, is_after_first_look
):
    monkeypatch.setattr(spool, "start_worker", lambda *arguments, **options: None)
    assert run_hook(session.payload("Stop")) == 0
    after = worker.Worker(turn=tickets.header_of(*spool.waiting()))
    if is_after_first_look:
        after.seal()
    session.replies("A late reply.").tool_result("late.txt", b"A late result.")
    after.seal()
    after.push()

    assert len(manifests_in(machine.store)) == 1
    assert "A late result." in everything_in(machine.store)
    assert machine.get(session.id) == session.data


def test_list_shows_the_newest_checkpoint_until_a_later_snapshot_holds_it(machine, session):
    def events():
        return [row["event"] for row in machine.json("list")]

    turns(session, 3)
    assert events() == ["Stop"]
    machine.hook(session, trigger="manual")
    assert events() == ["PreCompact"]
    turns(session.compacts(), 3)
    assert events() == ["Stop", "PreCompact"]
    machine.hook(session, "SessionEnd")
    assert events() == ["SessionEnd", "PreCompact"]
    assert len(machine.manifests()) == 2
    assert "1 compaction in 1 session" in machine("stats").out


def test_a_reader_finishes_a_checkpoint_whose_many_segments_have_all_gone(
    machine, session, monkeypatch
):
    turns(session, 46)
    before, [manifest] = session.data, manifests_in(machine.store)
    assert len(manifest["files"][0]["segments"]) > 9
    monkeypatch.setattr("archiver.reading.session.CPU_WORKERS", 1)
    with archiver.open_archive("local") as archive:
        blocks = archive.stream(session.id)
        finish_turn(session.says("More."))
        turns(session, 40)
        assert b"".join(blocks) == before


def test_a_ref_to_a_removed_checkpoint_never_gives_other_bytes(machine, session):
    turns(session, 1)
    [row], before = machine.json("list"), session.data
    turns(session, 2)

    done = machine("get", row["ref"], code=None)
    assert done.stdout == before or (done.returncode == 1 and not done.stdout)


@pytest.mark.parametrize("how", ["dropped", "blanked"])
def test_rows_that_the_client_later_loses_stay_in_the_full_history(machine, session, how):
    before = session.data
    finish_turn(session.says("The port is 48213."))
    session.path.write_bytes(before if how == "dropped" else session.data.replace(b"48213", b""))
    turns(session, 10)
    finish_turn(session, "SessionEnd")

    assert b"48213" not in machine.get(session.id)
    assert b"The port is 48213." in machine.get(session.id, "--full")
    assert len(machine.json("search", "48213")) == 1
    assert [row["event"] for row in machine.json("list")] == ["SessionEnd", "Stop"]


def test_a_file_that_the_client_overwrites_keeps_its_checkpoint(machine, session):
    session.tool_result("out.txt", b"The first output.")
    finish_turn(session)
    session.tool_result("out.txt", b"Another.")
    turns(session, 2)

    assert "The first output." in everything_in(machine.store)


def test_an_ended_session_takes_the_room_of_one_save(machine, session, new_machine):
    turns(session, 100)
    finish_turn(session, "SessionEnd")
    (bob := new_machine("bob"))("save", session.path)

    assert len(files_in(machine.store)) == len(files_in(bob.store))
    assert size_of(machine.store) < 1.2 * size_of(bob.store)
    assert machine.get(session.id) == session.data
    machine("verify")


def test_a_destination_gets_a_checkpoint_every_ten_minutes(machine, session, bucket, monkeypatch):
    turns(session, 1)
    first = session.data
    turns(session, 5)
    assert machine.get(session.id, "--from", "team") == first
    machine("status")  # waiting is no failure

    later = time.time_ns() + queueing.CHECKPOINT_INTERVAL_NS
    monkeypatch.setattr(time, "time_ns", lambda: later)
    turns(session, 1)
    assert machine.get(session.id, "--from", "team") == session.data
    assert len(manifests_in(bucket)) == 2


@pytest.mark.parametrize("by", ["push", "PreCompact", "SessionEnd"])
def test_nothing_else_waits_for_the_ten_minutes(machine, session, bucket, by):
    turns(session, 3)
    machine("push") if by == "push" else finish_turn(session, by)

    assert machine.get(session.id, "--from", "team") == session.data


def test_with_wait_the_hook_ends_once_the_turn_is_uploaded(machine, session, bucket):
    for count in (1, 2):
        machine.hook(session.says("More."), "Stop", env={"ARCHIVER_WAIT": "1"})
        assert len(manifests_in(bucket)) == count
    assert len(machine.json("list", "--from", "team")) == 1


def test_a_reader_opens_few_of_a_destinations_checkpoints(machine, session, bucket, monkeypatch):
    monkeypatch.setenv("ARCHIVER_WAIT", "1")
    turns(session, 100)
    real, read = archiver.FolderStorage.get, []
    monkeypatch.setattr(archiver.FolderStorage, "get", lambda s, k: read.append(k) or real(s, k))

    with archiver.open_archive(str(bucket)) as archive:
        assert archive.read(session.id) == session.data
    assert len(manifests_in(bucket)) == 100 and len(read) < 25


def test_search_follows_a_session_turn_by_turn(machine, session):
    agent = session.subagent("a1")
    for number in range(12):
        agent.says(f"Errand{number}.")
        finish_turn(session.says(f"Word{number} again."))
        if number % 4 != 1:
            assert len(machine.json("search", "again")) == number + 1
    assert len(machine.json("search", "Word5")) == len(machine.json("search", "Errand5")) == 1


@pytest.mark.parametrize("seed", range(5))
def test_merging_keeps_segments_few_and_rewrites_little(seed):
    chance, sizes, written = random.Random(seed), [], 0
    key = keys.segment_key(keys.digest([b"a row"]), whole_rows=True)
    for _ in range(3000):
        added = int(chance.lognormvariate(7, 1.5)) + 1
        segments = [(key, size) for size in sizes]
        start = checkpoints.merge_from(segments, 0, added, is_checkpoint=True)
        sizes[start:] = [sum(sizes[start:]) + added]
        written += sizes[-1]
        assert len(sizes) < 45 and sizes[-1] <= 4 * cutting.USUAL_SEGMENT_SIZE
    assert written < 6 * sum(sizes)


def test_every_file_in_a_sessions_folder_comes_back_whatever_its_name(
    machine, session, bucket, new_machine
):
    names = ["notes.md", "workflows/a b/run.jsonl", ".hidden", "a\\b%5C", "new\nline", "é\udcff"]
    for name in names:
        (path := session.path.with_suffix("") / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"name": name, "sessionId": session.id}))
    finish_turn(session.says("More."))

    (bob := new_machine("bob"))("restore", session.id, "--from", bucket, "--cwd", bob.project)
    [folder] = bob.claude.glob(f"projects/*/{session.id}")
    assert {str(p.relative_to(folder)): p.read_bytes() for p in files_in(folder)} == {
        name: (session.path.with_suffix("") / name).read_bytes() for name in names
    }


def test_a_plan_is_saved_and_restored_but_never_overwritten(machine, session, bucket, new_machine):
    (plans := machine.claude / "plans").mkdir()
    (plans / "tall-red-fern.md").write_text("# Fix the cart")
    (plans / "another-plan.md").write_text("# Not this session's")
    finish_turn(session.says("Plan it.", slug="tall-red-fern"))

    (bob := new_machine("bob"))("restore", session.id, "--from", bucket)
    [plan] = files_in(bob.claude / "plans")
    assert (plan.name, plan.read_text()) == ("tall-red-fern.md", "# Fix the cart")

    plan.write_text("# Bob's changes")
    assert "is left as it is" in bob("restore", session.id, "--from", bucket).err
    assert plan.read_text() == "# Bob's changes"


def test_status_stats_and_prune_agree_with_the_disk(machine, session):
    for _ in range(3):
        machine.hook(session.says("More."))
    machine("search", "cart")
    status, stored = machine.json("status", code=None), size_of(machine.store / "v1")

    assert status["store_bytes"] == size_of(machine.store)
    assert status["cache_bytes"] == size_of(machine.archiver_home / "cache") > 0
    total = machine.json("stats")["total"]
    assert (total["bytes_saved"], total["bytes_stored"]) == (len(session.data), stored)
    said = machine("prune", "--older-than", "0d", "--yes").out
    assert "Fix the cart" in said and f"That frees {byte_size(stored)}." in said
