"""Only the user's own, live words are prompts, titles and recall. No other text is lost."""

import json
import re

import pytest
from archiver_claude.agent import AGENT
from hypothesis import given
from hypothesis import strategies as st

from archiver.agents.branches import Branches, mark_of
from archiver.agents.rows import Entry, Kind, Row, Speaker

WORDS = "Never touch the walnut table."
REFUSAL = (
    "The user doesn't want to proceed with this tool use. The tool use was rejected. "
    "To tell you how to proceed, the user said:\n"
)


def recall(machine, session):
    reply = json.loads(machine.hook(session, "SessionStart", source="compact").out)
    return reply["hookSpecificOutput"]["additionalContext"]


def kinds(machine, word):
    return [hit["kind"] for hit in machine.json("search", word)]


def queue(session, operation, **fields):
    row = {"type": "queue-operation", "operation": operation, "timestamp": "2027-01-01T10:00:00Z"}
    return session.append(json.dumps(row | fields).encode() + b"\n")


def queued(session, prompt, **fields):
    attachment = {"type": "queued_command", "prompt": prompt, **fields}
    return session.row("attachment", attachment=attachment)


def result(session, text, *, is_error=False, **fields):
    session.replies({"type": "tool_use", "id": "toolu_1", "name": "Ask", "input": {}})
    block = {"type": "tool_result", "tool_use_id": "toolu_1", "content": text, "is_error": is_error}
    return session.says([block], **fields)


USERS_OWN = {
    "a command": lambda s: s.says(
        "<command-message>fix</command-message>\n<command-name>/fix</command-name>\n"
        f"<command-args>{WORDS}</command-args>"
    ),
    "after a reminder": lambda s: s.says(
        f"<system-reminder>\nLate.\n</system-reminder>\n\n{WORDS}"
    ),
    "before the editor's tag": lambda s: s.says(f"{WORDS}\n<ide_selection>x = 1</ide_selection>"),
    "an answer": lambda s: result(
        s,
        f'User has answered your questions: "Which?"="{WORDS}".',
        toolUseResult={"questions": [], "answers": {"Which?": WORDS}},
    ),
    "a refusal's reason": lambda s: result(s, REFUSAL + WORDS, is_error=True),
    "only in the queue": lambda s: queue(queue(s, "enqueue", content=WORDS), "remove"),
    "in the queue, then attached": lambda s: queued(
        queue(queue(s, "enqueue", content=WORDS), "remove", content=WORDS), WORDS
    ),
    "attached, then out of the queue": lambda s: queue(
        queued(queue(s, "enqueue", content=WORDS), WORDS), "remove"
    ),
    "in the queue, then a turn": lambda s: queue(
        queue(s, "enqueue", content=WORDS), "dequeue"
    ).says(WORDS),
}


@pytest.mark.parametrize("way", USERS_OWN)
def test_the_users_words_are_a_prompt_once_however_they_arrive(machine, way):
    session = USERS_OWN[way](machine.session()).replies("Understood.")
    machine("save")

    shown = machine("show", session.id, "--no-tools").out
    assert shown.partition("\n")[2].count(WORDS) == 1
    assert not re.search("</?[a-z_-]+>", machine("show", session.id).out)
    assert kinds(machine, "walnut") == ["prompt"]
    [row] = machine.json("sessions")
    assert row["title"].endswith(WORDS) and row["prompts"] == 1
    assert recall(machine, session).count(WORDS) == 1


OTHERS = {
    "a teammate": (
        "peer",
        lambda s: s.says(f'<teammate-message teammate_id="t">{WORDS}</teammate-message>'),
    ),
    "another session": ("peer", lambda s: queued(s, WORDS, origin={"kind": "peer"})),
    "a task": (
        "peer",
        lambda s: s.says(f"<task-notification>\n<result>{WORDS}</result>\n</task-notification>"),
    ),
    "a task's footer": (
        "note",
        lambda s: s.says(
            "<bash-notification>\n<shell-id>b1</shell-id>\n</bash-notification>\n"
            f"Read the output file to retrieve the output: {WORDS}"
        ),
    ),
    "a parent": ("peer", lambda s: s.subagent("a1").says(WORDS)),
    "a subagent's progress": (
        "reply",
        lambda s: s.row(
            "progress",
            data={
                "type": "agent_progress",
                "agentId": "a1",
                "message": {"type": "assistant", "uuid": "u", "message": {"content": WORDS}},
            },
        ),
    ),
    "a setting": (
        "note",
        lambda s: s.says(
            f"<command-name>/rename</command-name><command-args>{WORDS}</command-args>"
        ),
    ),
    "the shell": (
        "note",
        lambda s: s.says(f"<bash-stdout>{WORDS}</bash-stdout><bash-stderr></bash-stderr>"),
    ),
    "a hook": (
        "note",
        lambda s: s.row(
            "attachment", attachment={"type": "hook_additional_context", "content": [WORDS]}
        ),
    ),
    "a recap": ("note", lambda s: s.row("system", subtype="away_summary", content=WORDS)),
    "the API": (
        "error",
        lambda s: s.row(
            "system", subtype="api_error", error={"status": 429, "error": {"message": WORDS}}
        ),
    ),
    "an advisor": (
        "result",
        lambda s: s.replies(
            {"type": "advisor_tool_result", "content": {"type": "x", "text": WORDS}}
        ),
    ),
    "a file that reads like a refusal": ("result", lambda s: result(s, REFUSAL + WORDS)),
    "a file that reads like an answer": (
        "result",
        lambda s: result(s, f'User has answered your questions: "Which?"="{WORDS}".'),
    ),
    "a failed tool": ("result", lambda s: result(s, f"<tool_use_error>{WORDS}</tool_use_error>")),
}


@pytest.mark.parametrize("who", OTHERS)
def test_anyone_elses_words_are_shown_and_found_but_are_no_prompt(machine, who):
    session, (kind, write) = machine.session(), OTHERS[who]
    write(session)
    session.says("Now the real task.").replies("Understood.")
    machine("save")

    shown = machine("show", session.id).out
    assert shown.count(WORDS) == 1 and not re.search("</?[a-z_-]+[ >]", shown)
    assert kinds(machine, "walnut") == [kind]
    assert [(s["title"], s["prompts"]) for s in machine.json("sessions")] == [
        ("Now the real task.", 1)
    ]
    assert "walnut" not in recall(machine, session)


def test_tags_that_the_user_typed_or_quoted_stay():
    for typed in ("<div>Why?</div>", "It prints <system-reminder>x</system-reminder> here."):
        [row] = AGENT.rows(json.dumps({"type": "user", "message": {"content": typed}}).encode())
        assert [(entry.kind, entry.text) for entry in row.entries] == [(Kind.PROMPT, typed)]


def test_a_queued_message_that_was_taken_back_is_no_prompt(machine, session):
    queue(queue(session, "enqueue", content=WORDS), "popAll", content=WORDS).replies("Done.")
    machine("save")

    assert kinds(machine, "walnut") == []


@pytest.mark.parametrize("is_first", [False, True])
def test_a_rewound_turn_is_marked_and_never_recalled_or_a_title(machine, is_first):
    session = machine.session()
    if not is_first:
        session.says("Tidy the schema, please.").replies("Tidied.")
    before = session.last_row
    session.says("Drop the walnut table.").replies("The walnut table is dropped.")
    machine.hook(session, "Stop")
    assert [hit["rewound"] for hit in machine.json("search", "walnut")] == [False, False]
    session.last_row = before
    machine.hook(session.says("Keep every table as it is.").replies("Kept."), "Stop")

    assert [hit["rewound"] for hit in machine.json("search", "walnut")] == [True, True]
    assert machine("show", session.id).out.count("· rewound") == 2
    note = recall(machine, session)
    assert "walnut" not in note and "Keep every table" in note
    assert "walnut" not in machine("list").out + machine("sessions").out
    assert machine.json("sessions")[0]["prompts"] == (1 if is_first else 2)


@given(st.lists(st.tuples(st.sampled_from(["turn", "rewind", "parallel"]), st.integers(0, 99))))
def test_exactly_the_turns_that_were_taken_back_are_rewound(steps):
    branches, count = Branches(), 0

    def add(parent, speaker, kind):
        nonlocal count
        count += 1
        branches.add(Row(id=str(count), parent=parent, speaker=speaker), [Entry(kind, "")])
        return str(count)

    last = add(add("", Speaker.USER, Kind.PROMPT), Speaker.MODEL, Kind.REPLY)
    live, withdrawn = [], set()
    for step, choice in steps:
        if step == "rewind" and live:
            start = choice % len(live)
            last = live[start][0]
            withdrawn |= {row for _, rows in live[start:] for row in rows}
            del live[start:]
        first, reply = (
            count + 1,
            add(add(last, Speaker.USER, Kind.PROMPT), Speaker.MODEL, Kind.CALL),
        )
        if step == "parallel":
            add(add(reply, Speaker.MODEL, Kind.CALL), Speaker.USER, Kind.RESULT)
            reply = add(add(reply, Speaker.USER, Kind.RESULT), Speaker.MODEL, Kind.REPLY)
        live.append((last, [str(number) for number in range(first, count + 1)]))
        last = reply

    assert branches.rewound() == set(map(mark_of, withdrawn))


def test_the_note_prefers_tasks_to_assent_and_says_that_it_leaves_some_out(machine):
    session = machine.session().says("hi").says("Move the shop to the new cluster.")
    assert "left out" not in recall(machine, session)
    for number in range(40):
        session.says(f"Step {number}: " + "mind the details " * 6).says(str(number)).says("ok")

    note = recall(machine, session)

    assert len(note) <= 2000 and "left out" in note
    assert "new cluster" in note and "Step 39" in note and not re.search(r"- (ok|hi|\d+)\n", note)


def test_the_contexts_size_is_the_last_iterations(machine):
    steps = [("message", 40_000, 10), ("advisor_message", 41_000, 900), ("message", 41_000, 90)]
    iterations = [{"type": t, "input_tokens": read, "output_tokens": out} for t, read, out in steps]
    usage = {"input_tokens": 81_000, "output_tokens": 100, "iterations": iterations}
    machine.hook(machine.session().row("assistant", message={"content": "A plan.", "usage": usage}))

    assert machine.json("list")[0]["token_count"] == 41_090
    assert machine.json("stats")["total"]["input_tokens"] == 81_000


def test_what_a_fork_copied_is_counted_and_found_once(machine, session):
    before = len(session.data)
    session.compacts("manual").says(WORDS).replies("Never.")
    fork = machine.session().append(session.data[before:]).says("Try again.").replies("Tried.")
    machine("save")

    total = machine.json("stats")["total"]
    assert (total["sessions"], total["compactions"], total["output_tokens"]) == (2, 1, 60)
    assert kinds(machine, "walnut") == ["prompt"]
    assert len(machine.json("search", "walnut", "--session", fork.id)) == 1
