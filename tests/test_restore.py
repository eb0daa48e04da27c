"""`restore` never overwrites newer work, and never leaves one id in two folders."""

import json
import shlex
import shutil
import time

import pytest

from tests.support.machine import backdate, files_in, manifests_in
from tests.support.transcripts import Transcript


def restore(machine, *arguments):
    words = shlex.split(machine("restore", *arguments, env={"MSYSTEM": "MINGW64"}).out)
    [path] = machine.claude.glob(f"projects/*/{words[-1]}.jsonl")
    return Transcript(path, words[1], words[-1])


@pytest.fixture
def saved(machine, session):
    session.says(f"Saved to: {session.tool_result('big.txt', b'a large result')}")
    session.subagent("a1").says("Survey it.")
    backdate(session.path, 29)
    machine("save")
    return session


def test_a_lost_session_comes_back_as_it_was_with_a_fresh_time(machine, saved):
    before = {path: path.read_bytes() for path in files_in(machine.claude)}
    shutil.rmtree(machine.claude)

    restored = restore(machine, saved.id[:8])

    assert (restored.id, restored.project) == (saved.id, saved.project)
    assert {path: path.read_bytes() for path in files_in(machine.claude)} == before
    assert restored.path.stat().st_mtime > time.time() - 600
    assert restore(machine, saved.id).id == saved.id


@pytest.mark.parametrize("why", ["newer work", "newer subagent work", "another folder", "asked"])
def test_it_forks_where_it_could_do_harm(machine, saved, why):
    if why.startswith("newer"):
        (saved.subagent("a1") if "subagent" in why else saved).says("Not yet saved.")
    before = {path: path.read_bytes() for path in files_in(machine.claude)}
    flags = {"another folder": ["--cwd", "../it's $new"], "asked": ["--fork"]}.get(why, [])

    fork = restore(machine, saved.id, *flags)

    assert fork.id != saved.id and all(path.read_bytes() == data for path, data in before.items())
    rows = [json.loads(line) for line in fork.data.splitlines()]
    assert {row["sessionId"] for row in rows} == {fork.id}
    result = fork.path.with_suffix("") / "tool-results" / "big.txt"
    assert (
        rows[-1]["message"]["content"] == f"Saved to: {result}"
        and result.read_text() == "a large result"
    )


def test_paths_with_spaces_are_pointed_at_the_new_place(new_machine, tmp_path):
    ada, bob = new_machine("Ada Lovelace"), new_machine("bob")
    session = ada.session()
    ada.hook(
        session.says(f"See {session.tool_result('a.txt', b'x')}"),
        env={"ARCHIVER_URL": str(tmp_path / "b"), "ARCHIVER_WAIT": "1"},
    )

    restored = restore(bob, "latest", "--from", tmp_path / "b", "--cwd", ".")

    assert (
        json.loads(restored.data)["message"]["content"]
        == f"See {restored.path.with_suffix('') / 'tool-results' / 'a.txt'}"
    )


def test_a_restored_session_is_not_uploaded_until_the_user_adds_to_it(
    machine, saved, bucket, new_machine
):
    machine("push", "--all")
    bob = new_machine("bob")
    bob("install", bucket)
    restored = restore(bob, saved.id, "--cwd", ".")

    bob("save")
    bob.hook(restored, "SessionEnd")
    bob.hook(restored.append(b'{"type":"mode","mode":"normal"}\n'), "SessionEnd")
    bob("push")
    assert len(manifests_in(bucket)) == 1 and bob.manifests() == []

    bob.hook(restored.says("Where were we?"), "SessionEnd")
    bob("push")
    assert [(m["user"], m["project"]) for m in manifests_in(bucket)] == [
        ("ada", saved.project),
        ("bob", str(bob.project)),
    ]


def test_a_restored_file_that_was_rewritten_is_saved(machine, saved):
    fork = restore(machine, saved.id, "--fork")
    fork.path.write_bytes(fork.data.replace(b"Saved to", b"Moved to") + b'{"type":"mode"}\n')

    machine.hook(fork, "SessionEnd")

    assert machine.get(fork.id) == fork.data
