"""`show` and `stats`, as text and in a real browser. A transcript's text stays text."""

import os
import pty
import re
import subprocess
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from playwright.sync_api import sync_playwright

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
        "more characters",
        "> There are **nine**.",
        "## Compaction 1 (auto, at 150,000 tokens)",
        "Carrying on.",
    ]
    assert sorted(landmarks, key=text.index) == landmarks
    assert "line 499" not in text
    assert "Carrying on." not in machine("show", story.id, "--compaction", 1).out


def test_a_terminal_gets_colour_through_the_pager(machine, story):
    screen = on_a_terminal(machine, "show", story.id, env={"PAGER": "tr a-l A-L"})

    assert "\x1b[1;36m" in screen and "FIx tHE CArt" in screen


def test_no_escape_sequence_of_a_transcripts_reaches_the_terminal(machine, hostile):
    for command in (
        ["show", "latest"],
        ["list"],
        ["search", "script"],
        ["stats"],
        ["get", "latest"],
        ["list", "--json"],
    ):
        screen = re.sub(r"\x1b\[[0-9;]*m|\r\n", "", on_a_terminal(machine, *command))
        assert "script" in screen and not re.search("[\x1b\x07\x9b\r\u202e]", screen), command


def test_the_page_folds_tools_and_subagents_and_charts_the_context(machine, story, page):
    machine("show", story.id, "--html", "page.html")
    page.goto((machine.project / "page.html").as_uri())

    for summary, inside in (("details.result", "line 150"), ("details.subagent", "nine")):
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
