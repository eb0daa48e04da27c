"""An archive is the same on every system: Linux on one side, and Windows CPython on the other."""

import json
import os
import re
from pathlib import Path

import pytest

from tests.support import servers
from tests.support.transcripts import Transcript


def in_wine(path):
    return "Z:" + str(path).replace("/", "\\")


@pytest.fixture
def windows(new_machine):
    """Grace's machine. ARCHIVER_TEST_WINE names an archiver.exe."""
    if not (executable := os.environ.get("ARCHIVER_TEST_WINE")):
        servers.lacking("ARCHIVER_TEST_WINE names no archiver.exe")
    grace = new_machine("Grace Hopper")
    grace.program = [servers.program("wine"), executable]
    for name in ("CLAUDE_CONFIG_DIR", "ARCHIVER_HOME", "ARCHIVER_SYSTEM_CONFIG"):
        grace.env[name] = in_wine(grace.env[name])
    grace.env |= {name: value for name, value in os.environ.items() if name.startswith("WINE")}
    grace.env |= {"ARCHIVER_USER": "grace", "GEMINI_CLI_HOME": in_wine(grace.home)}
    return grace


def said_in(path):
    return json.loads(path.read_bytes().splitlines()[-1])["message"]["content"]


def test_a_session_from_windows_is_searched_and_restored_on_linux(machine, windows, bucket):
    session = Transcript.in_client(windows.claude, in_wine(windows.project))
    result = session.tool_result("big.txt", b"a\r\nb\n\x1a")
    session.uses("Edit", "ok", file_path=in_wine(windows.project / "cart.py"))
    session.says(f"The needle is in {in_wine(result)}")
    payload = session.payload(transcript_path=in_wine(session.path))
    upload = {"ARCHIVER_URL": in_wine(bucket), "ARCHIVER_WAIT": "1"}
    windows("hook", stdin=json.dumps(payload).encode(), env=upload, umask=0)

    for query in (["needle", "--project", "work/shop"], ["--file", "shop/cart.py"]):
        assert [hit["ref"].partition("/")[0] for hit in machine.json("search", *query)] == ["grace"]
    assert re.search(r"claude-code +shop ", machine("sessions").out)
    machine("restore", session.id)

    [restored] = machine.claude.glob("projects/*/*.jsonl")
    assert Path(said_in(restored).partition(" in ")[2]).read_bytes() == result.read_bytes()
    # Wine turns an access list into a mode.
    assert [each for each in windows.archiver_home.iterdir() if each.stat().st_mode & 0o007] == []


def test_a_session_from_linux_is_searched_and_restored_on_windows(
    machine, session, windows, bucket
):
    session.tool_result("a:b\\c", b"an odd name")
    result = session.tool_result("big.txt", b"a\r\nb\n\x1a")
    machine.hook(session.says(f"The needle is in {result}"))
    machine("push")
    source = ["--from", in_wine(bucket)]

    assert [hit["ref"].partition("/")[0] for hit in windows.json("search", "needle", *source)] == [
        "ada"
    ]
    assert windows.get(session.id, *source) == session.data
    printed = windows("restore", session.id, *source).out

    [restored] = windows.claude.glob("projects/Z--*/*.jsonl")
    folder = restored.with_suffix("") / "tool-results"
    assert said_in(restored) == f"The needle is in {in_wine(folder / 'big.txt')}"
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {
        "big.txt": result.read_bytes(),
        "a%3Ab%5Cc": b"an odd name",
    }
    assert printed.startswith(f"cd -LiteralPath '{in_wine(windows.project)}' ")
