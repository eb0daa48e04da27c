"""Saved means saved, and the hook never gets in the way."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from archiver.capture import seal, spool
from archiver.system import native
from tests.support.inside import run_hook
from tests.support.machine import backdate, eventually, files_in
from tests.support.transcripts import MODEL

FIGURES = {
    "token_count": 820000,
    "context_window_size": 1000000,
    "usage_percent": 82,
    "auto_compact_threshold": 850000,
}


def test_a_payloads_figures_become_its_tags(machine, session):
    payload = {
        "session_id": "abc123",
        "cwd": "/x",
        "hook_event_name": "PreCompact",
        "trigger": "auto",
    }
    payload |= {"custom_instructions": "", "transcript_path": str(session.path), **FIGURES}

    done = machine("hook", stdin=json.dumps(payload).encode())

    assert (done.out, done.err) == ("", "")
    [row] = machine.json("list")
    tags = {"session_id": "abc123", "trigger": "auto", **FIGURES}
    others = {
        "user": "ada",
        "project": session.project,
        "event": "PreCompact",
        "size": len(session.data),
    }
    assert row == tags | others | {
        "agent": "claude-code",
        "ref": row["ref"],
        "created": row["created"],
    }
    assert machine.manifests()[0]["token_source"] == "payload"


def test_figures_are_derived_where_the_payload_has_none(machine, session):
    machine.hook(session, "Stop", model=MODEL, context_window={"context_window_size": 200_000})
    session.replies("One.", "Two.", tokens=98_900).says("é" * 200)
    session.replies("An error.", tokens=5000, model="<synthetic>")

    machine.hook(session)

    [manifest] = machine.manifests()
    assert (manifest["token_count"], manifest["token_source"]) == (99_000, "transcript")
    assert (manifest["usage_percent"], manifest["auto_compact_threshold"]) == (50, None)


def test_the_window_is_the_sessions_or_else_its_models_and_never_a_guess(machine, session):
    other = machine.session().replies("Hi.")
    machine.hook(session)
    machine("list")
    machine.hook(session, "Stop", model=MODEL, context_window={"context_window_size": 1_000_000})
    machine.hook(session, "SubagentStop", model="small", context_window={"context_window_size": 10})
    machine.hook(session)
    machine.hook(other)

    assert [m["context_window_size"] for m in machine.manifests()] == [None, 1_000_000, 1_000_000]


def test_a_saved_transcript_survives_its_deletion_and_its_workers_death(machine, session):
    original = session.data
    machine.hook(session, trigger="auto")
    machine.kill_workers()
    session.path.unlink()

    assert machine.get(session.id) == original


def test_a_subagents_file_is_saved_by_the_hook_itself(machine, session):
    agent = session.subagent("a1").says("Survey it.").replies("Found the needle.", tokens=7000)
    machine.hook(session, agent_id="a1", trigger="auto")
    machine.kill_workers()
    agent.path.unlink()

    assert machine.json("list")[0]["token_count"] == 7000
    assert "Found the needle." in machine("show", session.id).out


def test_the_ticket_is_synced_before_the_hook_exits(machine, session, monkeypatch):
    synced_as = []

    def sync(descriptor):
        if not os.path.isdir(descriptor):
            synced_as.append(os.fstat(descriptor).st_size)
        elif spool.waiting():
            synced_as.append("its folder")

    monkeypatch.setattr(native, "sync", sync)
    monkeypatch.setattr(spool, "start_worker", lambda *arguments, **options: None)

    assert run_hook(session.payload("SessionEnd")) == 0

    [ticket] = spool.waiting()
    assert synced_as.index(os.path.getsize(ticket)) < synced_as.index("its folder")


@pytest.mark.parametrize("agent_id", [None, "a1"])
def test_late_rows_are_kept_where_files_cannot_be_handed_over(
    machine, session, monkeypatch, agent_id
):
    monkeypatch.setattr(native, "CAN_HAND_OVER_FILES", False)
    monkeypatch.setattr(spool, "start_worker", lambda *arguments, **options: None)
    compacting = session.subagent(agent_id).says("Survey it.") if agent_id else session
    assert run_hook(session.payload(trigger="auto", agent_id=agent_id)) == 0
    size = len(compacting.says("Flushed late.").data)
    compacting.compacts()

    assert seal.seal_waiting() is None
    assert machine.manifests()[0]["files"][-1]["size"] == size


@pytest.fixture
def release_worker(monkeypatch):
    """Hold back the hook's worker, with the open files that it is given, until this is called."""
    start_worker, held = spool.start_worker, []

    def hold(*arguments, hand_over=()):
        copies = {str(descriptor): os.dup(descriptor) for descriptor in hand_over}
        held.append(([str(copies.get(word, word)) for word in arguments], tuple(copies.values())))

    def release():
        [(arguments, descriptors)] = held
        start_worker(*arguments, hand_over=descriptors)
        for descriptor in descriptors:
            os.close(descriptor)

    monkeypatch.setattr(spool, "start_worker", hold)
    return release


@pytest.mark.posix
def test_late_rows_are_kept_up_to_the_boundary_even_if_the_file_is_replaced(
    machine, session, release_worker
):
    assert run_hook(session.payload(trigger="auto")) == 0
    expected = session.says("Flushed late.").data
    session.compacts().path.rename(session.path.with_suffix(".old"))
    session.says("A new file.")
    release_worker()

    assert machine.get(session.id) == expected


def test_late_rows_are_ignored_if_the_file_no_longer_starts_as_it_did(
    machine, session, release_worker
):
    original = session.data
    assert run_hook(session.payload(trigger="auto")) == 0
    with session.path.open("r+b") as file:
        file.write(original.replace(b"cart", b"tart") + b"{}\n")
    release_worker()

    assert machine.get(session.id) == original


def test_saving_again_costs_only_the_new_bytes(machine, session, release_worker):
    machine.hook(session.says(os.urandom(500_000).hex()))
    [first] = machine.manifests()
    size = len(session.data)
    assert run_hook(session.says("One more thing.").payload(trigger="auto")) == 0

    [ticket] = files_in(machine.archiver_home / "spool")
    assert ticket.stat().st_size < 3000
    release_worker()
    *kept, added = machine.manifests()[1]["files"][0]["segments"]
    assert kept == first["files"][0]["segments"] and added["size"] == len(session.data) - size


def test_it_builds_on_no_segment_that_has_gone_from_the_store(machine, session):
    machine.hook(session)
    machine.settle()
    next(machine.store.rglob("*.zst")).unlink()
    machine.hook(session.says("More."))

    assert machine.get(session.id) == session.data


def test_a_compaction_always_makes_a_snapshot_and_an_end_only_after_a_change(machine, session):
    for event in ("PreCompact", "PreCompact", "SessionEnd", "Stop", "PostToolUse"):
        machine.hook(session, event)
    assert len(machine.json("list")) == 2

    session.tool_result("big.txt", b"only a sidecar changed")
    machine.hook(session, "SessionEnd")
    assert len(machine.json("list")) == 3


@pytest.mark.parametrize("path", [None, "", "/not/there.jsonl", 7, "a\0b"])
def test_a_transcript_is_found_when_the_client_names_it_wrongly(machine, session, path):
    machine.hook(session, transcript_path=path)

    assert machine.get(session.id) == session.data


def test_no_transcript_anywhere_is_a_quiet_no_op(machine, session):
    session.path.unlink()

    assert machine.hook(session).err == ""
    assert machine.json("list") == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_hand_written_payload_is_read(machine, session, encoding):
    text = json.dumps({"transcript_path": str(session.path), "trigger": "Manual"}, indent=2)
    machine("hook", "--no-such-flag", stdin=text.replace("\n", "\r\n").encode(encoding))

    [row] = machine.json("list")
    assert (row["session_id"], row["event"], row["trigger"]) == (session.id, "PreCompact", "manual")


@pytest.mark.parametrize(
    "name",
    [
        "../../../escaped",
        "/etc/x",
        "UPPER case",
        "会话",
        "con",
        "\ud800\0\x1b[2J",
        "x" * 3000,
        "a@b",
    ],
    ids=range(8),
)
def test_any_session_id_is_saved_inside_the_store(machine, session, name):
    before = files_in(machine.home.parent)
    machine.hook(session, session_id=name, trigger=name, custom_instructions=name, cwd=name)
    machine.settle()

    [row] = machine.json("list")
    assert row["session_id"] == name.replace("\ud800", "?")
    assert machine.get(row["ref"]) == session.data
    assert "\x1b" not in machine("list").out
    assert all(
        machine.archiver_home in path.parents
        for path in set(files_in(machine.home.parent)) - set(before)
    )


def test_figures_and_words_are_read_as_a_shell_script_writes_them(machine, session):
    as_text = {name: f"{value} " for name, value in FIGURES.items()}
    machine.hook(session, "precompact ", trigger=" Auto", **as_text)

    [row] = machine.json("list")
    assert {name: row[name] for name in FIGURES} == FIGURES and row["trigger"] == "auto"


@pytest.mark.parametrize("value", ["many", -1, True, [1], float("nan"), 1e400, 10**30], ids=str)
def test_a_figure_that_is_no_count_is_left_out(machine, session, value):
    machine.hook(session, **dict.fromkeys(FIGURES, value))

    [row] = machine.json("list")
    assert [row[name] for name in FIGURES] == [1000, None, None, None]


@pytest.mark.parametrize(
    "stdin", [b"", b"{", b"[]", b"null", b"\xff\xfe\xfd", b"[" * 200_000], ids=range(6)
)
def test_a_bad_payload_is_exit_1_with_one_line(machine, stdin):
    done = machine("--bogus", "hook", stdin=stdin, code=1)

    assert done.out == "" and "payload" in done.err and done.err.count("\n") == 1


@pytest.mark.parametrize("kind", ["pipe", "device", "folder"])
@pytest.mark.posix
def test_a_transcript_that_is_no_file_is_refused_without_hanging(machine, session, kind):
    os.mkfifo(machine.home / "pipe")
    path = {"pipe": machine.home / "pipe", "device": "/dev/zero", "folder": machine.home}[kind]

    assert "Not a regular file" in machine.hook(session, transcript_path=str(path), code=1).err


def test_a_transcript_past_the_limit_is_refused_at_once(machine, session):
    os.truncate(session.path, 33 << 30)

    assert "32 GiB" in machine.hook(session, code=1).err


def test_it_does_not_wait_for_stdin_to_be_closed(machine, session):
    with subprocess.Popen(
        [*machine.program, "hook"], stdin=subprocess.PIPE, env=machine.env
    ) as hook:
        hook.stdin.write(json.dumps(session.payload()).encode())
        hook.stdin.flush()
        assert hook.wait(30) == 0
    assert machine.get(session.id) == session.data


@pytest.mark.posix
def test_a_disk_that_takes_no_more_is_exit_1_and_harms_nothing(machine, session):
    import resource

    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    saved = session.data
    machine.hook(session)
    machine.settle()
    payload = json.dumps(session.says("x" * 100_000).payload()).encode()

    done = machine("hook", stdin=payload, preexec_fn=small_disk, code=1)

    assert done.out == "" and "File too large" in done.err
    assert files_in(machine.archiver_home / "spool") == []
    assert machine.get(session.id) == saved
    notice = json.loads(machine.hook(session, "SessionStart", source="resume").out)
    assert "File too large" in notice["systemMessage"]
    assert machine.hook(session, "SessionStart", source="resume").out == ""


def test_a_home_that_cannot_be_made_is_exit_1(machine, session):
    done = machine.hook(session, env={"ARCHIVER_HOME": str(session.path / "below")}, code=1)

    assert done.out == "" and str(session.path) in done.err


@pytest.mark.parametrize("event", ["PreCompact", "SessionEnd", "Stop"])
@pytest.mark.parametrize("agent", ["claude", "codex", "gemini"])
@pytest.mark.posix
def test_it_imports_nothing_heavy(machine, session, bucket, event, agent):
    config = machine.archiver_home / "config.toml"
    config.write_text('exclude = ["~/private"]\n' + config.read_text())
    machine("status")
    # With -S, nothing that the environment's own start-up files import can hide among these.
    listing = (
        f"import sys; sys.path += {sys.path!r}\n"
        "import io, os, select, fcntl, binascii, blake3, _json\n"
        "allowed = set(sys.modules)\n"
        f"from archiver.capture import hook; hook.main(['--agent={agent}'])\n"
        "print(*set(sys.modules) - allowed)"
    )
    machine.program = [sys.executable, "-S", "-c", listing]
    machine.env["CLAUDE_PROJECT_DIR"] = session.project

    loaded = {name.partition(".")[0] for name in machine.hook(session, event).out.split()}

    assert loaded == {"archiver", f"archiver_{agent}"}


@pytest.mark.posix
def test_everything_it_writes_is_private(machine, session):
    machine(
        "hook",
        stdin=json.dumps(session.payload()).encode(),
        umask=0,
        env={"ANTHROPIC_API_KEY": "sk-private"},
    )
    machine.settle()

    paths = [machine.archiver_home, *machine.archiver_home.rglob("*")]
    assert [path for path in paths if path.stat().st_mode & 0o077] == []
    assert not any(b"sk-private" in path.read_bytes() for path in paths if path.is_file())


def test_the_sweep_takes_other_sessions_that_have_gone_idle(machine, session):
    idle, busy = machine.session().says("Killed."), machine.session().says("Still going.")
    backdate(idle.path, 1)
    backdate(session.path, 1)

    assert machine.hook(session, "SessionStart", source="startup").out == ""
    machine.settle()

    assert [row["session_id"] for row in machine.json("list")] == [idle.id]
    assert busy.path.exists()


def test_an_excluded_project_is_never_saved(machine):
    machine.configure('exclude = ["~/private/*"]')
    secret = machine.session(project=machine.home / "private" / "diary" / "2027").says("Dear diary")
    by_variable = machine.session().says("Started elsewhere")
    titles_only = type(secret)(secret.path.with_name("old.jsonl"), "", "old").append(
        b'{"type":"summary","summary":"Diary"}\n'
    )

    machine.hook(secret)
    machine.hook(by_variable, env={"CLAUDE_PROJECT_DIR": str(machine.home / "private")})
    assert "3 excluded" in machine("save").out
    machine("save", titles_only.path)

    assert machine.json("list") == []


def test_a_project_is_fixed_at_its_first_save(machine, session):
    machine.hook(session, env={"CLAUDE_PROJECT_DIR": "/first"}, cwd="/first/deeper")
    machine("list")
    machine.hook(session, env={"CLAUDE_PROJECT_DIR": "/second"})

    assert [row["project"] for row in machine.json("list")] == ["/first", "/first"]


@pytest.mark.slow
def test_twenty_hooks_at_once_lose_nothing_while_workers_are_killed(machine, session, bucket):
    sessions = [session] * 20 + [machine.session().says(f"Number {n}") for n in range(20)]
    hooks = []
    for number, each in enumerate(sessions):
        each.says(f"Turn {number} " * 2000)
        hook = subprocess.Popen([*machine.program, "hook"], stdin=subprocess.PIPE, env=machine.env)
        hook.stdin.write(json.dumps(each.payload(trigger=["auto", "manual"][number % 2])).encode())
        hook.stdin.close()
        hooks.append(hook)
    for hook in hooks:
        machine.kill_workers()
        assert hook.wait() == 0
    for _ in range(5):
        machine.hook(session, "Stop")
        time.sleep(0.15)
        machine.kill_workers()

    machine("push")
    eventually(lambda: not machine.workers())
    assert (
        len(machine.json("list", "--limit", 0, "--from", "team")) == len(machine.manifests()) == 40
    )
    machine("verify")
    for each in set(sessions):
        assert machine.get(each.id, "--from", "team") == each.data


def test_of_two_hooks_at_once_the_one_that_saw_more_is_the_newest(machine, session, monkeypatch):
    monkeypatch.setattr(spool, "start_worker", lambda *arguments, **options: None)
    assert run_hook(session.payload()) == run_hook(session.says("More.").payload()) == 0
    first, _ = files_in(machine.archiver_home / "spool")
    first.rename(first.with_name("9" + first.name[1:]))  # it was the second to finish

    assert machine.get(session.id) == session.data and len(machine.manifests()) == 2
