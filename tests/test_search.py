"""`search`: whatever is typed is text, and the index is only a cache."""

import shutil

import pytest

from archiver.reading.search import finding
from tests.support.machine import backdate, files_in


def snippets(machine, *arguments):
    return [hit["snippet"] for hit in machine.json("search", *arguments)]


def test_every_kind_of_text_is_found_with_the_compaction_that_it_came_before(machine, session):
    session.says("alpha").uses("Bash", "gamma", command="echo beta", todos=[{"text": "one\nzeta"}])
    session.subagent("a1").replies("delta")
    session.compacts().replies("epsilon").compacts().says("omega")
    session.tool_result("big.txt", b"\xff\n" + b"filler " * 30_000 + b"theta")
    machine("save")

    found = {
        word: machine.json("search", word)
        for word in ("alpha", "beta", "zeta", "gamma", "delta", "epsilon", "omega", "theta")
    }

    assert {
        word: [(hit["kind"], hit["before_compaction"]) for hit in hits]
        for word, hits in found.items()
        if word != "theta"
    } == {
        "alpha": [("prompt", 1)],
        "beta": [("call", 1)],
        "zeta": [("call", 1)],
        "gamma": [("result", 1)],
        "delta": [("reply", 1)],
        "epsilon": [("reply", 2)],
        "omega": [("prompt", None)],
    }
    assert found["theta"][0]["snippet"].endswith("filler theta")
    text = machine("search", "alpha").out
    assert all(part in text for part in (session.id, session.project, "before compaction 1"))


TEXTS = {
    "c++ (x": "template c++ (x, y)",
    "src/app/main.py": "see /repo/src/app/main.py:12",
    '"quoted words"': "some quoted words here",
    "don't": "I don’t know",
    "CAFE": "un cafe\u0301 noir",
    "naïve": "a NAIVE idea",
    "数据库": "请先备份数据库再迁移",
    "設定": "この設定を変更してください",
    "서버": "새 서버를 시작",
    "NEAR(a OR": "near(a or b)",
    "=>": "x => y",
    "--dry-run": "pass --dry-run first",
    "🎉": "done🎉",
    "failed": "\x1b[31mfailed\x1b[0m",
    "col:*": "select col:* now",
}


def test_whatever_is_typed_is_text(machine):
    session = machine.session().says("c and x, src app main py, 数量和根据库存, dry run, col")
    for text in TEXTS.values():
        session.says(text)
    machine("save")

    assert {query: len(snippets(machine, "--", query)) for query in TEXTS} == dict.fromkeys(
        TEXTS, 1
    )
    for query in ('"', "'; DROP TABLE words; --", "a AND NOT", "^zz", "{x}", "\udcff"):
        assert snippets(machine, "--", query + " nowhere") == []


def test_the_words_side_by_side_and_the_users_own_rank_first(machine, session):
    session.uses("Read", "limit of the rate").uses("Read", "the rate limit").says("a rate limit")
    machine("save")

    assert snippets(machine, "rate", "limit") == [
        "a rate limit",
        "the rate limit",
        "limit of the rate",
    ]


def test_a_common_word_does_not_hide_an_old_exact_match(machine, session):
    session.says("written in c++")
    for number in range(finding.RANKED_AT_ONCE + 10):
        session.says(f"plan c {number}")
    machine("save")

    assert snippets(machine, "c++") == ["written in c++"]


def test_the_index_reads_only_new_segments_and_rebuilds_itself(machine, session):
    machine("save")
    assert len(snippets(machine, "cart")) == 2
    [first] = machine.store.rglob("*.zst")
    machine.hook(session.says("A newer cart."))
    machine.settle()
    hidden = first.rename(machine.home / "hidden")
    assert len(snippets(machine, "cart")) == 3

    hidden.rename(first)
    [index] = files_in(machine.archiver_home / "cache")
    assert index.stat().st_mode & 0o777 == 0o600
    for lose in (lambda: index.write_bytes(b"garbage" * 9999), lambda: shutil.rmtree(index.parent)):
        lose()
        assert len(snippets(machine, "cart")) == 3


def test_a_rewritten_file_loses_no_row_and_doubles_none(machine, session):
    machine("save")
    snippets(machine, "cart")
    session.path.write_bytes(session.data.splitlines(keepends=True)[1])
    machine("save")

    assert sorted(snippets(machine, "cart")) == ["Fix the cart", "The cart is fixed."]


@pytest.mark.parametrize("own", [False, True])
def test_a_teams_bucket_is_searched_once_and_forgets_what_is_deleted(
    machine, session, bucket, new_machine, own
):
    machine.hook(session)
    machine("push")
    reader = machine if own else new_machine("bob")
    reader("destination", "add", "team", bucket)

    assert len(snippets(reader, "cart", "--from", "team")) == len(snippets(reader, "cart")) == 2
    shutil.rmtree(bucket / "v1")
    assert len(snippets(reader, "cart")) == (2 if own else 0)
    assert snippets(reader, "cart", "--from", "team") == []


def test_filters_narrow_a_search(machine, session):
    old = machine.session(project="/blog").says("An old cart.")
    backdate(old.path, 30)
    machine("save")
    machine.hook(session, trigger="auto")
    machine("list")
    machine.hook(session.says("A later cart."), "SessionEnd")

    assert (
        snippets(machine, "cart", "--session", old.id[:8])
        == snippets(machine, "cart", "--until", "7d")
        == ["An old cart."]
    )
    assert len(snippets(machine, "cart", "--project", "shop")) == 3
    assert len(snippets(machine, "cart", "--trigger", "auto")) == 2
    assert len(snippets(machine, "cart")) == 4
    assert snippets(machine, "cart", "--user", "bob") == []
