"""`save`, `list` and `get`: what goes in comes back exactly, or there is a loud error."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import archiver
from archiver.capture import seal, spool
from archiver.capture.save import Saver
from archiver.format import cutting
from archiver.settings.policy import Policy
from tests.support.inside import run_hook
from tests.support.machine import IS_WINDOWS, backdate, files_in, is_private

CHUNKS = st.lists(
    st.one_of(st.just(b"\n"), st.binary(max_size=90), st.just(b'{"uuid":"a"}\n')), max_size=8
).map(b"".join)
CHANGES = st.tuples(
    st.sampled_from(["append", "append", "edit", "truncate", "replace"]),
    CHUNKS,
    st.floats(0, 1),
    st.booleans(),
)


@pytest.mark.slow
@settings(max_examples=15 if IS_WINDOWS else 150)
@given(st.lists(CHANGES, min_size=1, max_size=8))
def test_any_bytes_come_back_after_any_history(machine, changes):
    with (
        tempfile.TemporaryDirectory(dir=machine.home) as home,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("ARCHIVER_HOME", home)
        patch.setattr(cutting, "USUAL_SEGMENT_SIZE", 32)
        patch.setattr(cutting, "MAX_SEGMENT_SIZE", 64)
        patch.setattr(cutting, "_WORTH_A_THREAD", 100)
        patch.setattr(spool, "start_worker", lambda *arguments, **options: None)
        session, data, saved = machine.session(), b"", []
        for kind, chunk, where, seal_now in changes:
            at = int(len(data) * where)
            edited = data[:at] + chunk + data[at + len(chunk) :]
            data = {
                "append": data + chunk,
                "edit": edited,
                "truncate": data[:at],
                "replace": chunk,
            }[kind]
            session.path.write_bytes(data)
            assert run_hook(session.payload()) == 0
            saved.append(data)
            if seal_now:
                assert seal.seal_waiting() is None  # as every command does first
                assert Saver(Policy()).save([str(session.path)]).failures == []
                assert archiver.open_archive(warn=print).read(session.id) == data

        reader = archiver.open_archive(warn=print)
        snapshots = reversed(reader.snapshots(archiver.Filters(trigger="manual")))
        assert [reader.read(snapshot.ref) for snapshot in snapshots] == saved


def test_segments_follow_the_format_whatever_the_lines_lengths(machine, session):
    session.says("a" * (15 << 20)).says("b" * (20 << 20)).says("c").append(b'{"unfinis')
    machine.hook(session)

    segments = machine.manifests()[0]["files"][0]["segments"]
    assert [s["key"].partition(".")[2] for s in segments] == ["jsonl.zst"] * 2 + ["zst"] * 2 + [
        "jsonl.zst",
        "zst",
    ]
    assert max(segment["size"] for segment in segments) == 16 << 20
    assert machine.get(session.id) == machine.get(session.id, "--full") == session.data


@pytest.mark.parametrize("damage", ["missing", "flipped", "truncated", "extended", "swapped"])
def test_a_damaged_segment_is_named_and_leaves_no_file(machine, session, damage):
    machine.hook(session)
    machine("list")
    machine.hook(session.says("More."))
    machine.settle()
    victim, other = machine.store.rglob("*.zst")
    data = victim.read_bytes()
    victim.unlink()
    damaged = {
        "flipped": data[:30] + bytes([data[30] ^ 1]) + data[31:],
        "truncated": data[:-3],
        "extended": data * 2,
    }
    if damage != "missing":
        victim.write_bytes(damaged.get(damage) or other.read_bytes())

    assert victim.name in machine("get", session.id, "-o", "out.jsonl", code=1).err
    assert list(machine.project.iterdir()) == []


def test_get_writes_a_private_file_and_replaces_one_only_by_force(machine, session):
    machine("save")
    (out := machine.project / "out.jsonl").write_text("mine")

    assert "--force" in machine("get", "latest", "-o", out, code=1).err
    assert out.read_text() == "mine"
    assert machine.get("latest", "-o", out, "--force") == b""
    assert out.read_bytes() == session.data and is_private(out)


def test_a_ref_is_any_unique_start_and_an_ambiguous_one_lists_the_candidates(machine):
    short, longer, other = (machine.session(name).says(name) for name in ("abc", "abcd", "abx"))
    machine("save")
    first = short.data
    machine.hook(short.says("More."))
    newest, oldest = (row["ref"] for row in machine.json("list", "abc"))

    assert (
        machine.get("abc")
        == machine.get(newest)
        == machine.get("latest")
        == machine.get("ad/abc")
        == short.data
    )
    assert machine.get(oldest[:-4]) == first
    assert machine.get("ABX") == other.data and machine.get("abcd.jsonl") == longer.data
    assert "ada/abc, ada/abcd, ada/abx" in machine("get", "ab", code=1).err
    assert oldest in machine("get", "abc@2", code=1).err
    for unknown in ("zzz", "bob/abc", "abc@1999", "../../x", "@"):
        assert machine("get", unknown, code=1).out == ""


def test_get_never_relies_on_the_log(machine, session):
    machine("save")
    shutil.rmtree(machine.store / "v1" / "ada" / "log")

    assert machine.get(session.id) == machine.get("latest") == session.data


def test_rows_that_the_client_dropped_or_blanked_come_back_with_full(machine, session):
    mode = b'{"type":"mode"}\n'
    session.append(mode).uses("Read", "the whole file").append(mode)
    machine.hook(session)
    machine("list")
    history = session.data
    kept = b"".join(history.splitlines(keepends=True)[2:]).replace(b"the whole file", b"[cleared]")
    session.path.write_bytes(kept)
    added = session.compacts().append(mode).says("Next.").data[len(kept) :]
    machine.hook(session, "SessionEnd")

    done = machine("get", session.id)
    assert done.stdout == session.data and "3 rows" in done.err and "--full" in done.err
    assert machine.get(session.id, "--full") == history + added
    assert machine.get(session.id, "--compaction", 1) == history
    refused = machine("get", session.id, "--compaction", 2, code=1)
    assert refused.out == "" and "1 compaction" in refused.err


def test_a_row_that_two_snapshots_split_is_whole_in_the_full_history(machine, session):
    data = session.says("The last row.").data
    for end in (-40, -1, -1, None):
        session.path.write_bytes(data[:end])
        machine.hook(session)
        assert machine.get(session.id, "--full") == data[:end]
    assert machine("get", session.id).err == ""


def test_dated_copies_are_snapshots_of_their_time_and_never_the_newest(machine, session):
    copies = machine.home / "backups"
    copies.mkdir()
    first, second = session.data, session.says("Second.").data
    machine.hook(session.says("Third."))
    (copies / f"{session.id}-1700000000123.jsonl").write_bytes(first)
    (copies / f"{session.id}-1700000600000.jsonl").write_bytes(second)

    assert "Saved 2" in machine("save", copies).out
    (copies / session.path.name).write_bytes(first)
    machine("save", copies)

    rows = machine.json("list")
    assert [row["created"] for row in rows[-2:]] == [
        "2023-11-14T22:23:20.000000Z",
        "2023-11-14T22:13:20.123000Z",
    ]
    assert [machine.get(row["ref"]) for row in rows[-2:]] == [second, first]
    assert machine.get(session.id) == machine.get(session.id, "--full") == session.data
    assert "Saved 0" in machine("save", copies, session.path).out


def test_save_takes_sidecars_with_their_session_and_follows_no_link(machine, session):
    session.subagent("new").says("A subagent.")
    session.tool_result("out.txt", b"\x00\xff").with_name("link.txt").symlink_to("/etc/passwd")
    for name, parent in (("old", session.id), ("orphan", "gone")):
        session.path.with_name(f"agent-{name}.jsonl").write_text(
            json.dumps({"sessionId": parent}) + "\n"
        )
    (machine.claude / "history.jsonl").write_text("{}\n")

    machine("save", machine.claude)

    paths = {
        m["session_id"]: {file["path"] for file in m["files"][1:]} for m in machine.manifests()
    }
    own = {
        f"{session.id}/subagents/agent-new.jsonl",
        f"{session.id}/tool-results/out.txt",
        "agent-old.jsonl",
    }
    assert paths == {session.id: own, "agent-orphan": set()}
    assert "Saved 0 snapshots, 2 unchanged" in machine("save").out
    session.tool_result("later.txt", b"later")
    assert "Saved 1" in machine("save").out


def test_save_notices_an_edit_that_keeps_the_size_and_the_time(machine, session):
    machine("save")
    before = session.path.stat()
    session.path.write_bytes(session.data.replace(b"cart", b"tart"))
    os.utime(session.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    machine("save")

    assert machine.get(session.id) == session.data


def test_a_file_whose_time_went_back_is_still_the_newest(machine, session):
    machine.hook(session)
    backdate(session.says("Later, by an earlier clock.").path, 3)
    machine("save")

    assert machine.get(session.id) == session.data
    newest, oldest = machine.json("list")
    assert newest["created"] < oldest["created"]


def test_a_store_that_was_wiped_or_lost_its_state_goes_on(machine, session):
    for lost in ("store", "state"):
        machine("save")
        shutil.rmtree(machine.archiver_home / lost)
        machine("save")
        assert [machine.get(row["ref"]) for row in machine.json("list")] == [session.data]


def test_save_says_where_how_large_and_what_next(machine, session):
    first, second, third = machine("save").out.splitlines()

    assert first == "Saved 1 snapshot." and "archiver search" in third
    assert f"{len(session.data)} B of files" in second and str(machine.store) in second


@pytest.mark.posix
def test_in_a_batch_no_file_appears_before_it_and_all_that_it_needs_are_synced(
    machine, monkeypatch
):
    sessions = [machine.session().says(f"Number {number}") for number in range(5)]
    synced, unsynced_folders, placed = set(), set(), []
    replace = os.replace

    def place(source, target):
        if "store" in Path(target).parts:
            kind = Path(target).parent.name
            assert not os.path.getsize(source) or os.stat(source).st_ino in synced
            assert kind in placed[-1:] or kind.isdigit() or not unsynced_folders - synced
            synced.discard(folder := os.stat(Path(target).parent).st_ino)
            unsynced_folders.add(folder)
            placed.append(kind)
        replace(source, target)

    monkeypatch.setattr(os, "fsync", lambda file: synced.add(os.fstat(file).st_ino))
    monkeypatch.setattr(os, "replace", place)

    assert Saver(Policy()).save([str(machine.claude)]).failures == []

    assert placed[:10] == ["data"] * 5 + ["snapshots"] * 5 and unsynced_folders <= synced
    assert [machine.get(each.id) for each in sessions] == [each.data for each in sessions]


def test_a_missing_path_is_an_error(machine):
    assert "nothing.jsonl" in machine("save", "nothing.jsonl", code=1).err


def test_list_filters_and_limits(machine):
    deep = machine.home / ("very-long-" * 15)
    for day, project in enumerate([machine.project, machine.home / "blog", deep] * 20):
        backdate(machine.session(f"s{day:02}", project).says(f"Topic {day}").path, day + 0.01)
    machine("save")
    machine.hook(machine.session("s00"), trigger="auto", usage_percent=91.5)

    def listed(*flags):
        return [row["session_id"] for row in machine.json("list", *flags)]

    assert listed() == ["s00"] + [f"s{day:02}" for day in range(49)]
    assert len(listed("--limit", 0)) == 61
    assert listed("--trigger", "auto") == listed("--min-usage", "91%") == ["s00"]
    assert listed("--min-usage", 92) == listed("--user", "bob") == []
    assert listed("--since", "4d", "--until", "2d") == ["s02", "s03"]
    assert (
        listed("--project", "blog", "--limit", 2)
        == listed("--project", "~/b*", "--limit", 2)
        == ["s01", "s04"]
    )
    assert listed("--project", deep, "--until", "50d") == ["s50", "s53", "s56", "s59"]
    assert "Topic 48" in machine("list").out
    assert max(len(path.name) for path in files_in(machine.store)) < 200
    assert "2027-01-04" in machine("list", "--since", "1/4/27", code=2).err


@pytest.mark.parametrize("command", ["get", "show"])
@pytest.mark.parametrize("code", [0, pytest.param(130, marks=pytest.mark.posix)])
def test_a_closed_pipe_and_ctrl_c_end_cleanly(machine, session, command, code):
    for _ in range(50):
        session.says("word " * 5000)
    machine("save")
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [*machine.program, command, "latest"], env=machine.env, **streams
    ) as process:
        process.stdout.read(10)
        if code:
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
        assert (process.wait(30), process.stderr.read()) == (code, b"")


def test_the_python_api_lists_and_reads(machine, session, bucket):
    machine.hook(session, trigger="auto", token_count=5)
    machine("push")

    with archiver.open_archive(f"file://{bucket}") as archive:
        [snapshot] = archive.snapshots(archiver.Filters(trigger="auto"))
        assert snapshot.tags == {"session_id": session.id, "trigger": "auto", "token_count": "5"}
        assert archive.read(snapshot.ref) == b"".join(archive.stream("latest")) == session.data
        with pytest.raises(archiver.NotFound):
            archive.read("nothing")
    with pytest.raises(archiver.StorageError, match="no folder"):
        archiver.open_archive(f"file://{bucket}-mistyped").snapshots()
