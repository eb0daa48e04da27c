"""`show` and `stats`, as text and in a real browser. A transcript's text stays text."""

import json
import os
import pty
import re
import subprocess
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright
from wcwidth import wcswidth

from archiver.system.text import printable
from tests.support.servers import program
from tests.support.transcripts import MODEL

HOSTILE = (
    "</pre></title><script>document.title='owned'</script>"
    "<img src=http://127.0.0.1:9/a onerror=alert(1)>"
    " ![x](http://127.0.0.1:9/b) [y](javascript:alert(1)) \x1b]0;owned\x07\x1b[2J\x9b2J\r\u202e ```"
)


@pytest.fixture
def page(machine):
    with sync_playwright() as playwright:
        quiet = [
            "--disable-background-networking",
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ]
        browser = playwright.chromium.launch(
            executable_path=program("chromium", "google-chrome"), args=quiet
        )
        page = browser.new_page()
        page.requests = []
        page.on("request", lambda request: page.requests.append(request.url))
        yield page
        browser.close()


@pytest.fixture
def story(machine, session):
    session.uses(
        "Bash", "\n".join(f"line {n}" for n in range(500)), tokens=90_000, command="seq 500"
    )
    session.subagent("a1").says("Survey the tests.").replies("There are **nine**.")
    session.days_ago(-365)
    session.compacts("auto", 150_000).replies("Carrying on.", tokens=4000)
    machine("save")
    return session


@pytest.fixture
def hostile(machine):
    session = (
        machine.session(project=HOSTILE)
        .says(HOSTILE)
        .replies(HOSTILE)
        .uses(HOSTILE, HOSTILE, **{HOSTILE: HOSTILE})
    )
    machine.hook(session.compacts(HOSTILE), trigger=HOSTILE, env={"ARCHIVER_USER": HOSTILE})
    return session


def on_a_terminal(machine, *arguments, env=None):
    ours, theirs = pty.openpty()
    streams = {"stdout": theirs, "stderr": theirs, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(
        [*machine.program, *arguments], env=machine.env | {"PAGER": "cat"} | (env or {}), **streams
    ):
        os.close(theirs)
        screen = b""
        with suppress(OSError):
            while block := os.read(ours, 1 << 16):
                screen += block
    os.close(ours)
    return screen.decode()


def test_a_pipe_gets_markdown_with_everything_in_its_place(machine, story):
    text = machine("show", story.id).out

    landmarks = [
        "# Fix the cart",
        "## Claude",
        "command: seq 500",
        "line 499",
        "> There are **nine**.",
        "## Compaction 1 (auto, at 150,000 tokens)",
        "Carrying on.",
    ]
    assert sorted(landmarks, key=text.index) == landmarks
    assert "Carrying on." not in machine("show", story.id, "--compaction", 1).out


def test_a_terminal_gets_colour_through_the_pager(machine, story):
    screen = on_a_terminal(machine, "show", story.id, env={"PAGER": "tr a-l A-L"})

    assert "\x1b[1;36m" in screen and "FIx tHE CArt" in screen


def test_no_escape_sequence_of_a_transcripts_reaches_the_terminal(machine, hostile):
    for command in (
        ["show", "latest"],
        ["list"],
        ["sessions"],
        ["search", "script"],
        ["stats"],
        ["get", "latest"],
        ["list", "--json"],
    ):
        screen = re.sub(
            r"\x1b\[[0-9;]*m|\r\n", "", on_a_terminal(machine, *command, env={"COLUMNS": "900"})
        )
        assert "script" in screen and not re.search("[\x1b\x07\x9b\r\u202e]", screen), command


def test_the_page_folds_tools_and_subagents_and_charts_the_context(machine, story, page):
    machine("show", story.id, "--html", "page.html")
    page.goto((machine.project / "page.html").as_uri())

    for summary, inside in (("details.call", "line 499"), ("details.subagent", "nine")):
        assert not page.get_by_text(inside).is_visible()
        page.locator(f"{summary} > summary").click()
        assert page.get_by_text(inside).is_visible()
    heights = [
        float(point.split(",")[1])
        for point in page.locator("polyline").get_attribute("points").split()
    ]
    assert len(heights) == 3 and heights[1] == 0 < heights[2] < heights[0]
    page.locator("svg a text").click()
    assert page.locator(":target").inner_text().startswith("Compaction 1")
    assert "is not a page" in machine("show", story.id, "--html", story.path, code=1).err


@pytest.mark.parametrize("command", [["show", "latest"], ["stats"]], ids=["show", "stats"])
def test_no_script_runs_and_nothing_is_fetched(machine, hostile, page, command):
    machine(*command, "--html", path := machine.project / "page.html")
    page.goto(path.as_uri())

    assert page.requests == [path.as_uri()] and page.title() != "owned"
    assert page.locator("script, img, [href^=javascript]").count() == 0
    assert "<script>document.title" in page.locator("body").inner_text()


def test_stats_counts_compactions_and_a_streamed_reply_once(machine, page):
    shop, blog = machine.session(), machine.session(project="/blog")
    shop.clock = blog.clock = datetime(2026, 3, 2, tzinfo=UTC)
    shop.says("Go.").replies("One,", "two,", "three.", tokens=5000).compacts(
        "auto", 160_000
    ).compacts("manual", 50_000)
    machine.hook(shop, "Stop", model=MODEL, context_window={"context_window_size": 200_000})
    machine.hook(shop)
    machine.hook(shop)
    machine("save", blog.says("Hi.").compacts("auto", 100_000).path)

    report = machine.json("stats")
    stored = sum(path.stat().st_size for path in machine.store.rglob("*-*.*"))
    assert report["total"] == {
        "sessions": 2, "compactions": 3, "auto": 2, "manual": 1,
        "median_tokens": 100_000, "median_percent": 52.5,
        "input_tokens": 4980, "output_tokens": 20,
        "snapshots": 3, "bytes_saved": len(shop.data + blog.data), "bytes_stored": stored,
    }  # fmt: skip
    assert [list(report[f"by_{name}"]) for name in ("trigger", "user", "week")] == [
        ["auto", "manual"],
        ["ada"],
        ["2026-W10"],
    ]
    assert report["by_project"]["/blog"]["compactions"] == 1
    assert machine.json("stats") == report
    for flags, compactions in (
        (["--project", "blog"], 1),
        (["--trigger", "auto"], 2),
        (["--min-usage", 70], 1),
        (["--until", "2026-03-02"], 3),
        (["--since", "2026-03-03"], 0),
    ):
        assert machine.json("stats", *flags)["total"]["compactions"] == compactions, flags
    assert "3 compactions in 2 sessions" in machine("stats").out

    machine("stats", "--html", path := machine.project / "stats.html")
    page.goto(path.as_uri())
    widths = [
        page.locator(f"table .{kind}").first.bounding_box()["width"] for kind in ("auto", "manual")
    ]
    assert widths[0] > 100 and widths[1] == 0


def test_odd_rows_go_through_every_reader(machine, session):
    def row(text):
        before = len(session.data)
        line = session.says(text).data[before:]
        os.truncate(session.path, before)
        return line

    twice = row("repeated")
    session.append(
        row("torn")[:-60]
        + b"\n"
        + row("halved")[:70]
        + row("rescued")
        + row("joined")[:-1]
        + row("together")
    )
    session.append(twice + twice + b"\0\0\0" + row("nulled").replace(b"nulled", b"nulled \0 \xff"))
    session.append(
        row("lonely").replace(b"lonely", rb"lonely \ud83d \\ud83d \ud83d\ude00")
        + b'// a comment\n[1]\n"x"\n\n'
    )
    session.append(
        row("mistyped")
        .replace(b'"isSidechain":false', b'"isSidechain":"no"')
        .replace(b"\n", b"\r\n")
    )
    session.row("future-kind", message=7).row(
        "assistant", message={"content": [7, {"type": "novel"}], "usage": "x"}
    )
    session.says("wörd 😀\n" * 1_300_000 + "needle").append(b"[" * 5000 + b"\n")
    machine("save")

    text = machine("show", session.id).out
    for word in (
        "rescued",
        "joined",
        "together",
        "repeated",
        "nulled",
        "lonely",
        "mistyped",
        "needle",
    ):
        assert text.count(word) == len(machine.json("search", word)) == 1, word
    assert "lonely \ufffd \\ud83d 😀" in text and text.count("wörd 😀") == 1_300_000
    machine("show", session.id, "--html", "page.html")
    assert machine.json("stats")["total"]["output_tokens"] == 20


@pytest.mark.parametrize(("count", "tokens"), [(70.0, 100), ("70", 100), ("n/a", 30), ([], 30)])
def test_an_odd_field_costs_a_row_only_that_field(machine, count, tokens):
    usage = {"input_tokens": count, "output_tokens": 30}
    session = machine.session().row("assistant", message={"content": "Kumquats.", "usage": usage})
    machine.hook(session)

    assert "Kumquats." in machine("show", session.id).out
    assert machine.json("list")[0]["token_count"] == tokens


def message_with(machine, *words):
    return machine.json("search", *words)[0]["message"]


def test_one_message_comes_whole_among_neighbours_that_fit(machine, session):
    session.uses("Read", "filler " * 20_000, file_path="big").replies("Running it.")
    session.uses(
        "Bash", "\n".join(f"frame {n}" for n in range(300)) + "\nWalnutError", command="go"
    )
    session.replies("It failed.").uses("Read", "padding " * 20_000).says("Far away.")
    machine("save")

    hint = machine("search", "WalnutError").err.partition("Read the first hit: ")[2]
    text = machine.shell(hint)

    order = [
        "filler",
        "more characters",
        "Running it.",
        "go",
        "frame 0\n",
        "frame 299\nWalnutError",
        "padding",
    ]
    assert sorted(order, key=text.index) == order
    assert len(text) < 30_000 and "Far away." not in text and "is fixed" not in text
    alone = machine(
        "show", session.id, "--around", message_with(machine, "WalnutError"), "--context", 0
    )
    assert "WalnutError" in alone.out and "Running it." not in alone.out
    assert "Far away." in machine("show", session.id, "--around", session.last_row).out
    assert "no message" in machine("show", session.id, "--around", "0123456789", code=1).err


def test_a_subagents_message_and_a_long_output_in_its_own_file_come_whole(machine, session):
    path = session.tool_result("b1.txt", b"start\n" + b"row\n" * 40_000 + b"the pecan end")
    session.uses(
        "Bash", f"<persisted-output>\nFull output saved to: {path}\n\nstart</persisted-output>"
    )
    session.subagent("a1").says("Survey.").replies("Nine walnuts.")
    session.tool_result("loose.txt", b"A loose almond.")
    machine("save")

    assert "the pecan end" in machine("show", session.id).out
    for word, whole in (("pecan", "row\n" * 40_000), ("walnuts", "> Nine"), ("almond", "A loose")):
        assert whole in machine("show", session.id, "--around", message_with(machine, word)).out


def test_each_result_is_under_its_own_call(machine, session):
    calls = [
        {"type": "tool_use", "id": n, "name": "Bash", "input": {"command": f"ask {n}"}}
        for n in "abc"
    ]
    session.replies(*calls)
    for name in "cab":
        session.says([{"type": "tool_result", "tool_use_id": name, "content": f"got {name}"}])
    machine("save")

    found = re.findall("(?:ask|got) .", machine("show", session.id).out)

    assert found == ["ask a", "got a", "ask b", "got b", "ask c", "got c"]


def test_a_markdown_file_is_masked_and_what_was_typed_stays_text(machine, story):
    secret = "ghp_" + "a1B2c3" * 6
    story.says(f"Use {secret} in __init__.py <!-- ```").replies("```\nopen").replies("**Last**")
    machine("save")

    machine("show", story.id, "--no-tools", "-o", path := machine.project / "pr.md")

    rendered = MarkdownIt().render(text := path.read_text())
    assert secret not in text and "1 secret masked" in text
    assert "seq 500" not in text and "nine" not in text
    assert "__init__.py &lt;!--" in rendered and "<strong>Last</strong>" in rendered
    assert "--force" in machine("show", story.id, "-o", path, code=1).err


@pytest.mark.parametrize("columns", [60, 80, 120])
def test_output_fits_the_terminal(machine, columns):
    session = machine.session(project="/home/ada/" + "deep/" * 30 + "shop")
    machine.hook(session.says("数据库 walnut " * 30, gitBranch="b" * 50).replies("Yes.").compacts())

    for command in (["list"], ["list", "latest"], ["sessions"], ["stats"], ["search", "walnut"]):
        screen = on_a_terminal(machine, *command, env={"COLUMNS": str(columns)})
        lines = re.sub(r"\x1b\[[0-9;]*m", "", screen).splitlines()
        assert max(wcswidth(line) for line in lines if "archiver show" not in line) <= columns, (
            screen
        )
    assert session.id[:8] in on_a_terminal(machine, "sessions", env={"COLUMNS": str(columns)})


PIXEL = "R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="


def test_the_page_shows_each_thing_as_what_it_is(machine, session, page):
    picture = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/gif", "data": PIXEL},
    }
    session.says([{"type": "text", "text": "Why grey?"}, picture]).replies(
        "See __init__.py, *now*."
    )
    session.uses(
        "Edit", "Done.", file_path="/shop/a.py", old_string="one\ntwo", new_string="one\n2"
    )
    session.replies({"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "rm"}})
    refusal = {"tool_use_id": "t", "content": "The user doesn't want to proceed.", "is_error": True}
    before = session.says([{"type": "tool_result", **refusal}]).last_row
    session.says("A mistake.").last_row = before
    session.says("The right thing.")
    session.row("assistant", message={"content": "Overloaded."}, isApiErrorMessage=True)
    machine("save")
    machine(
        "show", session.id, "--html", path := machine.project / "page.html", env={"TZ": "JST-9"}
    )
    page.goto(path.as_uri())

    assert page.locator("nav a").all_inner_texts() == [
        "Fix the cart",
        "Why grey?",
        "The right thing.",
    ]
    page.locator("nav a").last.click()
    assert "The right thing." in page.locator(":target").inner_text()
    assert page.locator("img").evaluate("image => image.naturalWidth") == 1
    assert "See __init__.py, now." in page.locator("main").inner_text()
    diff = [page.locator(f".{name}").inner_text() for name in ("file", "same", "removed", "added")]
    assert diff == ["/shop/a.py", "one", "two", "2"]
    assert page.locator("summary .badge").inner_text() == "refused"
    assert "A mistake." in page.locator("article.rewound").inner_text()
    assert page.locator("article.error").inner_text().startswith("API error")
    assert "JST" in page.locator(".facts").inner_text()
    assert "masked" in page.locator(".caveats").inner_text() and page.requests == [path.as_uri()]


def test_on_the_longest_real_sessions_every_edit_is_whole_and_links_land(machine, corpus, page):
    page.set_viewport_size({"width": 390, "height": 800})
    for path in sorted(corpus, key=lambda path: path.stat().st_size)[-3:]:
        machine("save", path)
        machine(
            "show", path.stem, "--no-mask", "--html", html := machine.project / f"{path.stem}.html"
        )
        result = machine.json("search", "--kind", "result", "--session", path.stem)[-1]
        page.goto(f"{html.as_uri()}#{result['message']}")

        assert page.locator(":target").is_visible()
        assert 0 <= page.locator(":target").bounding_box()["y"] < 800
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        shown = page.evaluate(_EDITS_SHOWN)
        written = list(edits_in(path))
        assert written and [each for each in written if each not in shown] == []


_EDITS_SHOWN = """[...document.querySelectorAll(".diff")].map(diff => [".removed", ".added"].map(
    side => [...diff.querySelectorAll(".same, " + side)]
        .map(line => line.textContent).join("\\n")))"""


def edits_in(path):
    for line in path.read_bytes().splitlines():
        content = json.loads(line).get("message", {}).get("content")
        for block in content if isinstance(content, list) else []:
            if block.get("name") in ("Edit", "Write"):
                given = block["input"]
                sides = given.get("old_string", ""), given.get("new_string", given.get("content"))
                yield [printable(side.removesuffix("\n")) for side in sides]


def test_the_stats_page_says_what_it_covers_sorts_by_count_and_keeps_empty_weeks(machine, page):
    for project, day, compactions in (("/a/few", 2, 1), ("/a/many", 23, 2)):
        session = machine.session(project=project)
        session.clock = datetime(2026, 3, day, tzinfo=UTC)
        for _ in range(compactions):
            session.compacts()
    machine("save")
    path = machine.project / "stats.html"
    machine("stats", "--html", path, "--project", "/a", "--since", "2026-01-01")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(path.as_uri())

    scope = page.locator(".scope").inner_text()
    assert all(words in scope for words in ("local", "2026-01-01 00:00 to now", "project /a"))
    names = page.locator("td:first-child").all_inner_texts()
    assert names == ["auto", "/a/many", "/a/few", "ada", *(f"2026-W{n}" for n in range(10, 14))]
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
