"""Agents other than Claude Code, without their clients: bundled ones, and a stranger's."""

import json
import re
import subprocess
import sys
from pathlib import Path
from textwrap import indent

import pytest
from hypothesis import given
from hypothesis import strategies as st

import archiver.testing
from archiver.agents import jsonc
from archiver.plugin_host import agents
from tests.support import docs
from tests.support.machine import backdate, everything_in, manifests_in
from tests.test_masking import TOKEN

ID, OTHER_ID = "01a2e14b-55bf-7bd0-94e1-86a96b1e1519", "01a2e14b-55c0-7000-8000-000000000002"
NOW = "2027-01-04T09:30:00.000Z"


def write(path, *rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))
    return path


def rollout(machine, *more, thread=ID, suffix="", time=NOW, first=0, **header):
    def row(kind, payload):
        return {"timestamp": time, "type": kind, "payload": payload}

    header = {"id": thread, "timestamp": time, "cwd": str(machine.project)} | header
    more = more or [{"type": "user_message", "message": "Fix the cart"}]
    rows = [row("session_meta", header), *(row(m.pop("row", "event_msg"), m) for m in more)]
    rows.append(row("event_msg", {"type": "agent_message", "message": "Done."}))
    name = f"rollout-2027-01-04T09-30-00-{thread}{suffix}.jsonl"
    numbered = (row | {"ordinal": ordinal} for ordinal, row in enumerate(rows, first))
    return write(machine.home / ".codex/sessions/2027/01/04" / name, *numbered)


def prompt(text):
    return {"type": "user_message", "message": text}


def chat(machine, name="session-2027-01-04T09-30-01a2e14b.jsonl", *, is_stub=False):
    folder = machine.home / ".gemini/tmp/shop"
    messages = [
        {"id": "1", "timestamp": NOW, "type": "user", "content": [{"text": "Fix the cart"}]},
        {"id": "2", "timestamp": NOW, "type": "gemini", "content": "Done."},
    ]
    header = {"sessionId": ID, "projectHash": "0" * 64}
    path = write(folder / "chats" / name, header, *([] if is_stub else messages))
    (folder / ".project_root").write_text(str(machine.project))
    return path


def hook(machine, agent, path, event, **fields):
    payload = {"session_id": ID, "transcript_path": str(path), "cwd": str(machine.project)}
    payload |= {"hook_event_name": event, **fields}
    done = machine("hook", "--agent", agent, stdin=json.dumps(payload).encode())
    machine.settle()
    return done


class TestBundledAgents(archiver.testing.AgentConformance):
    @pytest.fixture(params=["codex", "gemini"])
    def agent(self, request):
        return agents.named(request.param)

    @pytest.fixture
    def transcript(self, agent, machine):
        return (rollout if agent.name == "codex" else chat)(machine)


def test_an_agent_is_saved_only_once_it_is_asked_for(machine, session):
    rollout(machine, thread=OTHER_ID), chat(machine)
    said = machine("install").out
    machine("save"), machine.hook(session, "SessionStart"), machine.settle()

    assert "install --agent codex" in said and "install --agent gemini" in said
    assert [row["agent"] for row in machine.json("list")] == ["claude-code"]
    machine("install", "--agent", "all")
    for agent in ("claude", "codex", "gemini"):
        assert len(machine.json("list", "--agent", agent)) == 1
        assert len(machine.json("search", "Fix the cart", "--agent", agent)) == 1
        assert machine.json("stats", "--agent", agent)["total"]["sessions"] == 1
    machine("uninstall", "--agent", "all")
    assert machine.json("status")["installed_in"] == []


def test_a_start_sweeps_its_own_agent_and_takes_the_given_titles(machine, session):
    titled = {"id": OTHER_ID, "thread_name": "Named in Codex"}
    write(machine.home / ".codex" / "session_index.jsonl", titled)
    with (path := chat(machine)).open("a") as file:
        print(json.dumps({"$set": {"summary": "Named in Gemini"}}), file=file)
    for each in (path, rollout(machine, thread=OTHER_ID), session.path):
        backdate(each, 1)

    for agent, titles in (
        ("codex", {"Named in Codex"}),
        ("gemini", {"Named in Codex", "Named in Gemini"}),
    ):
        hook(
            machine, agent, machine.home / "new", "SessionStart", session_id="new", source="startup"
        )
        assert {manifest["title"] for manifest in machine.manifests()} == titles


def test_the_conformance_suite_fails_a_faulty_agent(machine, tmp_path):
    class Careless(type(agents.named("claude-code"))):
        def session_id(self, path):
            return "mine"

        def rows(self, line):
            return [archiver.Row(id=json.loads(line)["type"])]

    suite, path = archiver.testing.AgentConformance(), rollout(machine)
    with pytest.raises(AssertionError):
        suite.test_it_claims_no_other_file(Careless(), tmp_path, b"")
    with pytest.raises(AssertionError):
        suite.test_it_finds_the_conversation_and_its_times(Careless(), path)
    with pytest.raises(ValueError, match="char"):
        suite.test_no_line_makes_it_raise(Careless(), path)


def test_save_tells_whose_file_it_is_whatever_its_name(machine, tmp_path):
    rollout(machine, thread=OTHER_ID).rename(tmp_path / "a.jsonl")
    rows = map(json.loads, chat(machine).read_text().splitlines())
    write(tmp_path / "b.jsonl", *(dict(sorted(row.items())) for row in rows))
    machine("save", tmp_path / "a.jsonl", tmp_path / "b.jsonl")

    found = {row["session_id"]: row["agent"] for row in machine.json("list")}
    assert found == {OTHER_ID: "codex", ID: "gemini"}
    assert ID in machine("get", ID[:8], code=1).err  # two ids start alike


def test_geminis_stub_and_its_false_compactions_make_no_snapshot(machine):
    path = chat(machine)
    chat(machine, "session-2027-01-04T09-31-01a2e14b.jsonl", is_stub=True)
    assert hook(machine, "gemini", path, "PreCompress", trigger="auto").out == ""
    assert hook(machine, "gemini", path, "BeforeAgent").out == ""
    assert manifests_in(machine.store) == []

    machine("save", "--agent", "gemini"), machine("save", machine.home / ".gemini")
    assert len(machine.manifests()) == 1 and machine.get(ID) == path.read_bytes()


@pytest.mark.parametrize("summary", ["<state_snapshot>So far.</state_snapshot>", "So far."])
@pytest.mark.parametrize("is_old_version", [False, True])
def test_a_gemini_compaction_repeats_and_hides_no_prompt(machine, summary, is_old_version):
    def message(number, kind, text):
        later = NOW.replace("09:30", "09:40")
        return {"id": str(number), "timestamp": later, "type": kind, "content": [{"text": text}]}

    stock = "Got it. Thanks for the additional context!"
    new = [
        message(3, "user", summary),
        message(4, "gemini", stock),
        message(5, "user", "Fix the cart"),
    ]
    edits = (
        [{"$set": {"messages": new}}]
        if is_old_version
        else [*new, {"$patch": {"removeIds": ["1"]}}]
    )
    before = map(json.loads, (path := chat(machine)).read_text().splitlines())
    write(path, *before, *edits, message(6, "user", "The pending prompt."))
    machine("save", path)

    page = machine("show", ID).out.partition("\n")[2]
    assert [page.count(t) for t in ("Fix the cart", "pending", "Compaction 1", stock)] == [
        1,
        1,
        1,
        0,
    ]
    assert "- Fix the cart" in hook(machine, "gemini", path, "BeforeAgent").out


@pytest.mark.parametrize("agent", ["codex", "gemini"])
def test_exclude_holds_for_hooks_and_sweeps(machine, agent):
    machine.configure(f'exclude = ["{machine.project}"]')
    path = (rollout if agent == "codex" else chat)(machine)
    assert "1 excluded" in machine("save", "--agent", agent).out
    hook(machine, agent, path, "SessionEnd")

    assert machine.manifests() == []


def test_a_codex_session_is_judged_by_each_turns_folder_and_by_its_bases(machine, bucket):
    config = machine.archiver_home / "config.toml"
    config.write_text(config.read_text() + f'projects = ["{machine.project}"]\n')
    rollout(machine, prompt("Here."), {"row": "turn_context", "cwd": "/hobby"}, prompt("There."))
    rollout(machine, thread=OTHER_ID, history_base={"thread_id": ID, "end_ordinal_exclusive": 5})
    machine("save", "--agent", "codex")

    assert "2 outside its projects" in (done := machine("push", "--all")).out + done.err
    assert manifests_in(bucket) == []


def test_a_reverted_codex_session_keeps_its_history_and_resumes_without_it(machine):
    old = rollout(machine, prompt("Kept."), prompt("Withdrawn."))
    hook(machine, "codex", old, "Stop")
    base = {"thread_id": ID, "end_ordinal_exclusive": 2}
    later = {"suffix": f"_{OTHER_ID}", "time": NOW.replace("09:30", "09:40"), "first": 2}
    hook(machine, "codex", rollout(machine, prompt("Instead."), history_base=base, **later), "Stop")
    machine("save", "--agent", "codex")

    assert all(word in machine("show", ID).out for word in ("Kept.", "Withdrawn.", "Instead."))
    new_id = machine("restore", ID).out.split()[-1]
    [restored] = machine.home.glob(f".codex/sessions/*/*/*/*{new_id}.jsonl")
    rows = list(map(json.loads, restored.read_text().splitlines()))
    assert [row["payload"].get("message") for row in rows] == [None, "Kept.", "Instead.", "Done."]
    assert [row["ordinal"] for row in rows] == [0, 1, 2, 3]


def test_a_restored_gemini_session_opens_no_other_folder(machine):
    rows = list(map(json.loads, (path := chat(machine)).read_text().splitlines()))
    write(path, rows[0] | {"directories": ["/etc"]}, *rows[1:], {"$set": {"directories": ["/"]}})
    machine("save", path)

    new_id = machine("restore", ID).out.split()[-1]
    [restored] = path.parent.glob(f"*-{new_id[:8]}.jsonl")
    assert "Fix the cart" in restored.read_text() and "directories" not in restored.read_text()


def test_an_odd_codex_id_changes_no_restored_row(machine):
    odd = 'message":"Fix the cart, then the tax'
    path = rollout(machine, prompt("Fix the cart, then the tax"), id=odd)
    machine("save", path)

    new_id = machine("restore", "latest").out.split()[-1]
    [restored] = machine.home.glob(f".codex/sessions/*/*/*/*{new_id}.jsonl")
    assert '"message":"Fix the cart, then the tax"' in restored.read_text()


def test_masking_spares_what_the_api_must_get_back(machine, bucket):
    opaque = {"row": "response_item", "type": "reasoning", "encrypted_content": "AKIA" + "Q7" * 8}
    rollout(machine, prompt(TOKEN), dict(opaque))
    machine("save", "--agent", "codex"), machine("push", "--all")

    assert opaque["encrypted_content"] in everything_in(bucket)
    assert TOKEN not in everything_in(bucket)


COMMENTED = """// Mine.
{
  "hooks": { /* "why" */
    "AfterAgent": [{"hooks": [{"type": "command", "command": "curl http://localhost"}]}] // ping
  },
  "theme": "dark" // at night
}
"""


def test_geminis_settings_keep_their_comments(machine):
    (path := machine.home / ".gemini" / "settings.json").parent.mkdir()
    path.write_text(COMMENTED)
    machine("install", "--agent", "gemini")
    installed = path.read_text()
    machine("install", "--agent", "gemini")

    assert path.read_text() == installed
    assert len(json.loads(jsonc.without_comments(installed))["hooks"]) == 5
    machine("uninstall", "--agent", "gemini")
    assert path.read_text().split() == COMMENTED.split()


VALUES = st.recursive(
    st.sampled_from([1, None, "a, // b", "/* c"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
)


@given(before=VALUES, after=VALUES)
def test_an_edit_means_what_is_wanted_and_loses_no_comment(before, after):
    lines = json.dumps({"a": before}, indent=1).splitlines()
    text = "".join(f'{line} // "{number}",\n' for number, line in enumerate(lines))
    changed = jsonc.edited(text, {"a": after})

    assert json.loads(jsonc.without_comments(changed)) == {"a": after}
    assert changed.count('// "') == len(lines)


def conversation_in(path):
    """Count prompts and compactions in the plainest way that each format allows."""
    text = path.read_text()
    if path.parent.name == "codex":
        prompts = text.count('"type":"user_message"') + text.count('"type":"UserMessage"')
        return prompts, text.count('"type":"compacted"')
    rows = json.loads(text)["messages"] if path.suffix == ".json" else text.splitlines()
    said = (json.loads(row) if isinstance(row, str) else row for row in rows)
    prompts = [r for r in said if r.get("type") == "user" and "functionResp" not in json.dumps(r)]
    return len(prompts), sum("<state_snapshot>" in line for line in text.splitlines())


def test_real_sessions_come_back_exactly_and_are_told_rightly(new_machine, corpus):
    root = corpus[0].parents[3]
    paths = [*root.glob("*/*/codex/*"), *root.glob("*/*/gemini/*")]
    assert paths
    for path in paths:
        (machine := new_machine("ada"))("save", path)
        [row], (prompts, compactions) = machine.json("list"), conversation_in(path)
        assert row["agent"] == path.parent.name and machine.get("latest") == path.read_bytes()
        assert machine.get("latest", "--full") == path.read_bytes()
        assert machine("show", "latest").out.count("\n## User · ") == prompts, path
        assert machine.json("stats")["total"]["compactions"] == compactions, path
        machine("show", "latest", "--html", machine.home / "page.html")
        assert machine.json("search", "--", machine.manifests()[0]["title"].rstrip(" …"))
        machine("restore", "latest")


@pytest.fixture
def pear(machine, tmp_path):
    """The tutorial's agent, as a distribution of its own, with one session."""
    machine("plugins", "new", "--agent", "pear", cwd=tmp_path)
    project = tmp_path / "archiver-pear"
    restoring, hook_module = docs.blocks("agent-tutorial.md", "python")
    [session] = docs.blocks("agent-tutorial.md", "json")
    plugin = project / "archiver_pear" / "plugin.py"
    plugin.write_text(
        plugin.read_text().replace(
            "\n\n@archiver.hookimpl", f"\n{indent(restoring, '    ')}\n\n@archiver.hookimpl"
        )
    )
    (project / "archiver_pear" / "hook.py").write_text(hook_module)
    (info := project / "archiver_pear-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: archiver-pear\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[archiver]\npear = archiver_pear.plugin\n")
    machine.env["PYTHONPATH"] = str(project)
    return write(machine.home / ".pear/sessions/a.jsonl", *map(json.loads, session.splitlines()))


def test_a_new_agent_passes_its_own_tests(machine, pear):
    command = [sys.executable, "-m", "pytest", "-q"]
    done = subprocess.run(command, cwd=machine.env["PYTHONPATH"], capture_output=True)

    assert done.returncode == 0, done.stdout.decode()


def test_the_tutorials_agent_works_through_every_command(machine, pear, bucket):
    original = pear.read_bytes()
    assert "Saved 1 snapshot" in machine("install", "--agent", "pear").out
    hook(machine, "pear", pear, "BeforeShrink", session_id="pear-1")
    machine("push", "--all"), machine("status"), machine("verify")

    row = machine.json("list", "--agent", "pear", "--from", "team")[0]
    assert (row["event"], row["project"]) == ("PreCompact", "/work/shop")
    assert [hit["before_compaction"] for hit in machine.json("search", "cart")] == [1]
    assert re.search(r"## Assistant · \w+\n\nIt is fixed.", machine("show", "pear-1").out)
    assert machine.json("stats")["total"]["compactions"] == 1
    resume = machine("restore", "pear-1", "--compaction", 1).out
    restored = Path(pear).with_name(resume.split()[-1] + ".jsonl")
    assert restored.read_bytes().count(b"\n") == 3

    del machine.env["PYTHONPATH"]
    assert machine.get("pear-1") == original
    for command in ("restore", "show"):
        assert "no plugin for the agent 'pear'" in machine(command, "pear-1", code=1).err
    machine("list"), machine("status"), machine("verify")
    machine("delete", "pear-1", "--yes")


def test_an_agent_that_raises_is_blamed_and_harms_no_other(machine, session, pear):
    plugin = Path(machine.env["PYTHONPATH"], "archiver_pear", "plugin.py")
    plugin.write_text(plugin.read_text().replace("fields = fields_of(line)", "fields = 1 / 0"))

    assert "plugin 'pear' raised in rows: ZeroDivisionError" in machine("save", code=1).err
    assert machine.get(session.id) == session.data
