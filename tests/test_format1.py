"""Archives that every later release must open, so they never change.

Version 0.1.0 wrote those in format1. Each has two snapshots of the example session: one before its
compaction, and one at its end with a subagent,
a tool result, a made-up password and an unfinished line. `client` has those files.
"""

import shutil
from pathlib import Path

import pytest

from tests.support.machine import files_in

FIXTURES = Path(__file__).with_name("format1")
SESSION = "7d0c5b1e-3f52-4a86-9c41-52e0b7a6d913"
PASSWORD = b"x7Kq2mZp9Lw4"


@pytest.mark.parametrize("kind", ["plain", "masked", "encrypted"])
def test_a_format_1_archive_opens_whole(machine, kind):
    shutil.copytree(FIXTURES / kind, archive := machine.home / kind)
    source = ["--from", archive, "--identity", FIXTURES / "test-key.txt"]

    def original(path):
        data = (FIXTURES / "client" / path).read_bytes()
        return data.replace(PASSWORD, b"*" * len(PASSWORD)) if kind == "masked" else data

    last, first = machine.json("list", *source)
    transcript = original(f"{SESSION}.jsonl")
    assert [first[name] for name in ("trigger", "token_count", "usage_percent")] == [
        "auto",
        162452,
        81,
    ]
    assert (last["event"], last["project"], last["user"]) == ("SessionEnd", "/home/dev/shop", "dev")
    assert machine.get(last["ref"], *source) == transcript
    assert machine.get(first["ref"], *source) == machine.get(SESSION, "--compaction", 1, *source)
    assert transcript.startswith(machine.get(first["ref"], *source))
    assert "2 snapshots, 5 segments: all whole" in machine("verify", *source).out
    assert machine.json("search", "staging port", *source)[0]["before_compaction"] == 1

    machine("restore", SESSION, "--cwd", machine.project, *source)
    [project] = (machine.claude / "projects").iterdir()
    restored = {path.relative_to(project): path.read_bytes() for path in files_in(project)}
    names = [path.relative_to(FIXTURES / "client") for path in files_in(FIXTURES / "client")]
    assert restored == {name: original(name) for name in names}


LATER = Path(__file__).with_name("format1_later")
"""It has the optional fields, a held checkpoint, every kind of mark and all three agents."""


@pytest.mark.parametrize("agent", ["claude-code", "codex", "gemini"])
def test_an_archive_with_the_later_fields_and_agents_opens_whole(machine, agent):
    shutil.copytree(LATER / "archive", archive := machine.home / "archive")
    source = ["--from", archive]
    original = (LATER / "client" / f"{agent}.jsonl").read_bytes()

    [row] = machine.json("list", "--agent", agent, *source)
    [hit] = machine.json("search", "48213", "--agent", agent, "--kind", "prompt", *source)

    assert machine.get(row["ref"], *source) == original.replace(PASSWORD, b"*" * len(PASSWORD))
    assert "48213" in machine("show", hit["ref"], "--around", hit["message"], *source).out
    assert "4 snapshots" in machine("verify", *source).out
    assert [member["machines"] for member in machine.json("members", *source)] == [1]
    assert row["agent"].partition("-")[0] in machine("restore", row["ref"], *source).out
