"""The whole way, with the real Codex and Gemini CLIs."""

import json
import shlex

import pytest

from tests.support.machine import everything_in, manifests_in
from tests.support.offline import DELEGATE, FULL
from tests.support.other_clients import Codex, Gemini

EARLY = "The staging port is 48213."


def installed(kind, machine, **options):
    client = kind(machine, **options)
    machine("install", "--agent", client.name)
    client.approve_hooks()
    return client


@pytest.mark.parametrize("kind", [Codex, Gemini])
def test_a_session_is_archived_by_its_hooks_and_resumed_by_a_teammate(
    machine, bucket, new_machine, kind
):
    client = installed(kind, machine)
    session = client.prompt(EARLY + " Remember it well." * 300)
    machine.settle()
    [manifest] = manifests_in(machine.store)
    assert (manifest["agent"], manifest["project"]) == (client.name, str(machine.project))
    assert manifest["token_count"] and manifest["usage_percent"] is not None

    client.compact(session)
    client.prompt("Go on." + " And on." * 900, resume=session)
    requests = client.requests
    client.prompt(f"Work {FULL}.", resume=session)
    assert any(f"- {EARLY}" in request for request in requests + client.requests), "no recall note"
    machine.settle()
    assert machine.get(session) == client.transcript(session).read_bytes()
    total = machine.json("stats")["total"]
    assert (total["sessions"], total["compactions"], total["manual"]) == (1, 2, 1)
    assert total["auto"] == (kind is Codex)  # Gemini records no trigger
    machine("status")

    teammate = kind(bob := new_machine("bob"))
    [hit] = bob.json("search", "48213", "--from", bucket, "--agent", client.name)
    assert (hit["kind"], hit["before_compaction"], hit["agent"]) == ("prompt", 1, client.name)
    for number, last_words in ((1, EARLY), (2, FULL)):
        restore = ("restore", session, "--from", bucket, "--cwd", bob.project)
        teammate.go_on(bob(*restore, "--compaction", number).out, "Which port?")
        [request] = teammate.requests
        assert last_words in request and "Which port?" in request
    teammate.go_on(bob(*restore).out, "And now?")  # as compacted: the summary, not the first reply
    [request] = teammate.requests
    assert request.count('"Done."') < 3 and ("Work was done" in request or kind is Codex)


@pytest.mark.parametrize(("kind", "pattern"), [(Codex, "*.jsonl"), (Gemini, "*.json")])
def test_sessions_of_old_versions_resume(machine, corpus, kind, pattern):
    client = kind(machine)
    paths = sorted(corpus[0].parents[3].glob(f"*/*/{client.name}/{pattern}"))
    assert paths
    for path in paths:
        machine("save", path)
        manifest = next(m for m in machine.manifests() if m["transcript_path"] == str(path))
        resume = machine("restore", manifest["session_id"], "--cwd", machine.project).out
        client.go_on(resume, "Go on.")
        assert json.dumps(manifest["title"][:30])[1:-1] in client.requests[0]


def test_a_gemini_subagent_is_saved_with_its_parent(machine):
    session = installed(Gemini, machine).prompt(DELEGATE)
    machine.settle()

    [hit] = machine.json("search", "Count the pears", "--agent", "gemini", "--limit", 1)
    assert hit["session_id"] == session and hit["sidecar"]
    assert "Subagent" in machine("show", session).out


def test_codex_is_never_made_to_trust_the_hook_and_keeps_trusting_the_users_own(machine):
    codex = Codex(machine)
    config = (codex.folder / "config.toml").read_text()
    assert "only once you trust it" in machine("install", "--agent", "codex").out
    assert "only once you trust it" in machine("status", code=1).out
    assert (codex.folder / "config.toml").read_text() == config

    settings = json.loads((path := codex.folder / "hooks.json").read_text())
    settings["hooks"]["Stop"].append({"hooks": [{"type": "command", "command": "true"}]})
    path.write_text(json.dumps(settings))
    codex.approve_hooks()
    machine("status")
    for command, count in (("install", 5), ("uninstall", 1)):
        machine(command, "--agent", "codex")
        assert [hook["trustStatus"] for hook in codex.hooks()] == ["trusted"] * count


def test_status_knows_whether_codex_trusts_a_changed_hook(machine):
    codex = Codex(machine)
    machine("install", "--agent", "codex", "--trigger", "manual")
    codex.approve_hooks()
    machine("status")

    machine("install", "--agent", "codex", "--trigger", "auto")
    assert [hook["trustStatus"] for hook in codex.hooks()] == ["modified"]
    machine("status", code=1)


def test_a_restored_codex_session_has_only_the_users_own_rights(machine, bucket, new_machine):
    session = installed(Codex, machine, sandbox="danger-full-access").prompt(EARLY)
    machine.settle()

    codex = Codex(bob := new_machine("bob"), sandbox="read-only")
    resume = bob("restore", session, "--from", bucket, "--cwd", bob.project).out
    rows = map(json.loads, codex.transcript(codex.go_on(resume, "Go on.")).read_text().splitlines())
    [turn] = [row["payload"] for row in rows if row["type"] == "turn_context"]
    assert (turn["sandbox_policy"]["type"], turn["cwd"]) == ("read-only", str(bob.project))


def test_a_codex_fork_is_restored_with_its_base_and_is_held_back_with_it(
    machine, bucket, new_machine
):
    codex = installed(Codex, machine)
    base = codex.prompt(EARLY)
    fork = codex.prompt("Said in the fork.", resume=codex.fork(base))
    codex.prompt("Said after the fork.", resume=base)
    machine.settle()
    assert EARLY.encode() not in codex.transcript(fork).read_bytes()

    teammate = Codex(bob := new_machine("bob"))
    teammate.go_on(bob("restore", fork, "--from", bucket, "--cwd", bob.project).out, "Go on.")
    [request] = teammate.requests
    assert EARLY in request and "Said in the fork." in request and "after the fork" not in request

    machine("delete", base, "--from", "team", "--yes")
    assert base in bob("restore", fork, "--from", bucket, code=1).err


def test_a_codex_subagent_is_saved_with_its_parent(machine, new_machine):
    codex = installed(Codex, machine)
    session = codex.prompt(DELEGATE)
    machine("save")

    # There are two snapshots if the subagent's report lands after the session's end.
    manifests = machine.manifests()
    assert {manifest["session_id"] for manifest in manifests} == {session}
    assert len(manifests[-1]["files"]) == 2
    assert "Subagent" in machine("show", session).out
    assert "Count the pears." in everything_in(machine.store)
    restored = shlex.split(machine("restore", session).out)[-1]
    assert len(list(codex.folder.rglob("rollout-*"))) == 4
    codex.prompt("Go on.", resume=restored)


def test_a_removed_archiver_neither_blocks_gemini_nor_makes_it_loop(machine):
    gemini = installed(Gemini, machine)
    settings = gemini.folder / "settings.json"
    settings.write_text(settings.read_text().replace("/python", "/gone"))

    gemini.prompt("Hello.")
    assert len(gemini.requests) == 1
    assert "is gone" in machine("status", code=1).out
