"""`archiver mcp`, through the official client."""

import asyncio
import json

from mcp import Client, StdioServerParameters

SECRET = "Zq81" + "xK4m" * 4


def ask(machine, *calls, flags=()):
    """Return each call's text, with `error: ` before a refusal's."""

    async def converse():
        server = StdioServerParameters(
            command=machine.program[0], args=["mcp", *flags], env=machine.env, cwd=machine.project
        )
        async with Client(server) as client:
            results = [await client.call_tool(name, arguments) for name, arguments in calls]
        return [("error: " if each.is_error else "") + each.content[0].text for each in results]

    return asyncio.run(converse())


def test_only_this_projects_sessions_are_served_and_masked(machine):
    own = machine.session().says(f"Log in with {SECRET} for the walnuts.")
    own.uses("Bash", "ok", command=f"export DB_PASSWORD={SECRET}")
    inner = machine.session(project=machine.project / "other").says("Other walnuts.")
    machine("save")
    calls = [
        ("sessions", {}),
        ("search", {"query": "walnuts"}),
        ("read", {"ref": "latest"}),
        ("search", {"query": SECRET}),
        ("read", {"ref": inner.id}),
        ("search", {"query": "walnuts", "session": inner.id}),
        ("sessions", {"since": "soon"}),
    ]

    sessions, hits, text, guess, *refusals = answers = ask(machine, *calls)

    assert [each["session_id"] for each in json.loads(sessions)["sessions"]] == [own.id]
    assert [each["session_id"] for each in json.loads(hits)["hits"]] == [own.id]
    assert "for the walnuts" in text and json.loads(guess)["hits"] == []
    assert all(each.startswith("error: ") for each in refusals) and "not a time" in refusals[-1]
    assert SECRET not in "".join(answers) and "Other walnuts" not in "".join(answers)
    [everything] = ask(machine, calls[1], flags=["--project", "*", "--no-mask"])
    assert SECRET in everything and "Other walnuts" in everything
    (machine.project / ".git").mkdir()
    assert "Other walnuts" in ask(machine, calls[1])[0]


def test_a_long_message_comes_whole_in_pages(machine, session):
    session.uses("Bash", output := "".join(f"frame {number}\n" for number in range(6000)))
    machine("save")
    message = machine.json("search", "frame 0")[0]["message"]

    *pages, past_end = ask(
        machine, *(("read", {"ref": session.id, "message": message, "page": n}) for n in (1, 2, 3))
    )

    assert output in pages[0].removesuffix("\n\n[There is more: ask for page 2.]") + pages[1]
    assert past_end.startswith("error: ") and "1 to 2" in past_end
