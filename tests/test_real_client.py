"""The whole way, with the real Claude Code client."""

import json
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support import docs
from tests.support.client import FULL, Client, bash, call, delegate, say
from tests.support.machine import manifests_in
from tests.support.servers import program


@pytest.fixture(autouse=True)
def installed(machine):
    machine("install")


def compactions(machine):
    return [manifest for manifest in machine.manifests() if manifest["event"] == "PreCompact"]


def ref(manifest):
    return f"{manifest['session_id']}@{manifest['id']}"


def test_a_session_that_never_compacts_is_archived_with_its_sidecars(machine, client):
    session = client.prompt("Count.", bash("seq 1 9000"))

    [manifest] = machine.manifests()
    assert (manifest["event"], manifest["project"], manifest["title"]) == (
        "SessionEnd",
        str(machine.project),
        "Count.",
    )
    assert any("/tool-results/" in file["path"] for file in manifest["files"])
    saved = machine.get(session)
    assert b'"Done."' in saved
    assert client.transcript(session).read_bytes().startswith(saved)


def test_a_killed_client_has_each_finished_turn_archived_with_no_later_hook(machine, client):
    turns = [(f"Question {number}.", f"Answer {number}.") for number in range(3)]
    session = client.is_killed_after(*turns)
    machine.settle()

    [manifest] = manifests_in(machine.store)  # as the workers left it, before any command
    assert manifest["event"] == "Stop"
    saved = machine.get(session).decode()
    assert all(question in saved and answer in saved for question, answer in turns)


def test_a_session_resumes_in_a_folder_whose_accent_is_a_character_of_its_own(machine, client):
    session = client.prompt("The first thing I said.")
    folder = machine.home / "cafe\u0301"
    restored = shlex.split(machine("restore", session, "--cwd", folder).out)[-1]
    restored_to = client.transcript(restored).parent

    assert client.transcript(client.prompt("A new session.", cwd=folder)).parent == restored_to
    client.prompt("Go on.", resume=restored, cwd=folder)
    assert "The first thing I said." in client.requests[-1]


def test_a_manual_compaction_is_archived_with_its_figures(machine, client):
    session = client.prompt("Hello.", say("Hi.", tokens=50_000))
    before = client.transcript(session).read_bytes()
    client.prompt("/compact Keep the names.", resume=session)

    assert client.compacted
    [manifest] = compactions(machine)
    assert (manifest["trigger"], manifest["custom_instructions"]) == ("manual", "Keep the names.")
    assert (
        manifest["token_count"],
        manifest["context_window_size"],
        manifest["usage_percent"],
    ) == (50_020, 200_000, 25)
    assert machine.get(ref(manifest)).startswith(before)
    assert "archiver" not in client.summary_requests[0]


@pytest.mark.parametrize("replaces_its_file", [False, True])
def test_an_auto_compaction_has_the_rows_flushed_after_the_hook(machine, client, replaces_its_file):
    session = client.prompt("The first thing I said.")
    path = client.transcript(session)
    if replaces_its_file:  # it does that only to a large one
        rows = [json.loads(line) for line in path.read_bytes().splitlines()]
        next(row for row in rows if row["type"] == "user")["ballast"] = "x" * (6 << 20)
        path.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))
    env = {"CLAUDE_CODE_TRANSCRIPT_LOCAL_GC": "1"} if replaces_its_file else {}
    client.prompt("The last straw.", bash("echo over$((6*7))flow", FULL), resume=session, env=env)

    assert client.compacted
    assert (b"ballast" not in path.read_bytes()) or not replaces_its_file
    [manifest] = compactions(machine)
    saved = machine.get(ref(manifest))
    assert b"The last straw." in saved and b"over42flow" in saved
    assert b"compact_boundary" not in saved
    assert (manifest["trigger"], manifest["usage_percent"]) == ("auto", 88)
    assert b"The first thing I said." in machine.get(session, "--full")


def test_a_subagents_compaction_is_archived_with_its_own_count(machine, client):
    session = client.prompt("Hello.")
    steps = [bash("echo one"), bash("echo two"), bash("echo su$((6*7))b", FULL), say("Surveyed.")]
    client.prompt("A parent's own words.", delegate("Survey it."), *steps, resume=session)

    [manifest] = compactions(machine)
    assert manifest["agent_id"] and manifest["usage_percent"] == 88
    assert "su42b" in machine("show", ref(manifest)).out
    after_compaction = client.requests[-2]
    assert (
        "Some work was done" in after_compaction and "A parent's own words" not in after_compaction
    )


def test_the_model_is_reminded_of_what_a_compaction_dropped(machine, client):
    notes = machine.project / "notes.txt"
    session = client.prompt(
        "Never touch the «legacy» folder.", call("Write", file_path=str(notes), content="x")
    )
    client.prompt("Go on.", bash("true", FULL), resume=session)

    assert client.compacted
    first_after = client.requests[-1]
    assert "- Never touch the «legacy» folder." in first_after
    assert "88% of the context window" in first_after and f"- {notes}" in first_after
    command = shlex.split(first_after.partition("from before it, run: ")[2].partition(" WORDS")[0])
    found = subprocess.run([*command, "legacy"], env=machine.env, capture_output=True, text=True)
    assert "Never touch" in found.stdout


def test_a_dropped_fact_is_found_and_resumed_from_on_another_machine(
    machine, client, bucket, new_machine
):
    session = client.prompt("The staging port is 48213.", bash("seq 1 9000"))
    client.prompt("Thanks.", resume=session)
    client.prompt("/compact", resume=session)
    machine.settle()

    bob = new_machine("bob")
    bob("install", f"file://{bucket}")
    hit = bob.json("search", "staging port")[0]
    assert (hit["session_id"], hit["before_compaction"]) == (session, 1)
    folder = bob.home / "mes projets" / "café 東京 🙂"
    words = shlex.split(bob("restore", hit["ref"], "--compaction", 1, "--cwd", folder).out)
    assert words[:2] == ["cd", str(folder)] and words[-1] != session
    assert not any(manifest["user"] == "bob" for manifest in manifests_in(bucket))

    bobs_client = Client(bob)
    bobs_client.prompt(
        "Which port?", resume=words[-1], cwd=folder, env={"DISABLE_AUTO_COMPACT": "1"}
    )
    bobs_client.close()
    assert "The staging port is 48213." in bobs_client.requests[0]
    [result] = bob.claude.glob("projects/*/*/tool-results/*")
    assert str(result) in bobs_client.requests[0]
    bob.settle()
    assert [m["session_id"] for m in manifests_in(bucket) if m["user"] == "bob"] == [words[-1]]


def test_a_session_is_resumed_in_a_folder_with_a_very_long_path(machine, client):
    session = client.prompt("Remember the walrus.")
    folder = machine.home / ("long é " * 20) / ("longer " * 20).strip()
    restored = shlex.split(machine("restore", session, "--cwd", folder).out)[-1]

    client.prompt("Well?", resume=restored, cwd=folder)

    assert "Remember the walrus." in client.requests[-1]
    assert b"Well?" in client.transcript(restored).read_bytes()


def test_a_session_saved_under_a_name_of_ones_own_is_resumed(machine, client):
    copy = machine.home / "My backup.jsonl"
    client.transcript(client.prompt("Remember the walrus.")).rename(copy)
    machine("save", copy)

    client.prompt("Well?", resume=shlex.split(machine("restore", "My backup").out)[-1])

    assert "Remember the walrus." in client.requests[-1]


def test_a_block_holds_a_compaction_back_once(machine, client):
    session = client.prompt("Hello.")
    machine.configure(
        '[destinations.team]\nurl = "nowhere://x"\n[[rules]]\nblock_on_failure = true'
    )

    client.prompt("/compact", resume=session)
    assert not client.compacted
    assert "compact again" in json.dumps(client.events)
    client.prompt("/compact", resume=session)
    assert client.compacted


def test_a_hook_whose_program_is_gone_blocks_nothing(machine, client):
    settings = machine.claude / "settings.json"
    settings.write_text(settings.read_text().replace("/bin/python", "/gone/python"))

    client.prompt("/compact", resume=client.prompt("Hello."))

    assert client.compacted
    assert machine.manifests() == []


TRACEBACK = "seq -f 'File \"walnut.py\", line %g, in crack' 299; echo NutError: shell $((6*7))"


def forgets_a_traceback(client):
    session = client.prompt("Run it.", bash(TRACEBACK))
    client.prompt("/compact", resume=session)
    return session


def last_result(messages):
    [block] = (each for each in messages[-1]["content"] if each["type"] == "tool_result")
    return block["content"] if isinstance(block["content"], str) else block["content"][0]["text"]


@pytest.mark.parametrize("guard", ["sandbox", "allow rule"])
def test_the_notes_commands_give_back_the_end_of_a_traceback(machine, client, guard):
    path = machine.claude / "settings.json"
    if guard == "sandbox":
        program("bwrap"), program("socat")
        sandbox = {
            "enabled": True,
            "allowUnsandboxedCommands": False,
            "enableWeakerNestedSandbox": True,
        }
        extra = {"sandbox": sandbox | {"failIfUnavailable": True}}
    else:
        extra = json.loads(docs.blocks("settings.md", "json")[0])
        machine.env["PATH"] += f":{Path(machine.program[0]).parent}"
    session = forgets_a_traceback(client)
    path.write_text(json.dumps(json.loads(path.read_text()) | extra))
    client.allowed_tools = "Bash" if guard == "sandbox" else "Read"
    machine.settle()
    shutil.rmtree(machine.archiver_home / "cache")
    results = []

    def command(messages, purpose):
        return re.search(rf"{purpose}, run: (.*?[A-Z]{{5,7}})\\n", json.dumps(messages))[1]

    def search(messages):
        assert "shell 42" not in json.dumps(messages)
        return bash(
            command(messages, "before it").replace("WORDS", "walnut.py line 1 --kind result")
        )

    def read(messages):
        message = re.search(r"message (\w+)", last_result(messages))[1]
        return bash(command(messages, "hit whole").replace("MESSAGE", message))

    def answer(messages):
        results.append(last_result(messages))
        return say("Found.")

    with tempfile.TemporaryDirectory() as short:  # the sandbox's sockets need a short path
        env = {"TMPDIR": short, "CLAUDE_CODE_TMPDIR": short}
        client.prompt("What was the error?", search, read, answer, resume=session, env=env)

    assert (
        "line 1, in crack" in results[0] and "line 299, in crack\nNutError: shell 42" in results[0]
    )


def test_mcp_gives_back_the_end_of_a_traceback(machine, client):
    session, results = forgets_a_traceback(client), []
    servers = {"mcpServers": {"archiver": {"command": machine.program[0], "args": ["mcp"]}}}
    client.allowed_tools = "mcp__archiver"

    def read(messages):
        hit = json.loads(last_result(messages))["hits"][0]
        return call("mcp__archiver__read", ref=hit["ref"], message=hit["message"])

    client.prompt(
        "What was the error?",
        call("mcp__archiver__search", query="walnut.py", kind="result"),
        read,
        lambda messages: results.append(last_result(messages)) or say("Found."),
        resume=session,
        flags=["--mcp-config", json.dumps(servers)],
    )

    assert (
        "line 1, in crack" in results[0] and "line 299, in crack\nNutError: shell 42" in results[0]
    )


def test_an_order_that_was_rewound_is_not_recalled(machine, client):
    session = client.prompt("Tidy the schema, please.")
    rows = map(json.loads, client.transcript(session).read_bytes().splitlines())
    reply = next(row["uuid"] for row in rows if row["type"] == "assistant")
    client.prompt("Drop the walnut table.", resume=session)

    client.prompt(
        "Keep every table.",
        bash("true", FULL),
        resume=session,
        flags=["--resume-session-at", reply],
    )
    client.prompt("Go on.", resume=session)

    assert "- Tidy the schema" in client.requests[-1] and "walnut" not in client.requests[-1]
    assert [hit["rewound"] for hit in machine.json("search", "walnut", "--kind", "prompt")] == [
        True
    ]
