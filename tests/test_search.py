"""`search`: whatever is typed is text, and the index is only a cache."""

import json
import shutil
import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

import archiver
from archiver.reading.index import following, terms
from archiver.reading.search.query import Query
from archiver.storage.folder import FolderStorage
from tests.support.machine import backdate, files_in, is_private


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
    for number in range(3000):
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
    machine.settle()
    [index] = files_in(machine.archiver_home / "cache")
    assert is_private(index)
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
    old = machine.session(project="/blog").days_ago(30).says("An old cart.")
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


def test_a_period_goes_by_when_things_were_said(machine):
    session = machine.session().days_ago(30).says("The old cart.").replies("Old.").compacts()
    session.days_ago(0).says("The new cart.").replies("New.").replies("Newer.")
    machine("save")

    assert snippets(machine, "cart", "--since", "7d") == ["The new cart."]
    assert snippets(machine, "cart", "--until", "7d") == ["The old cart."]
    totals = [machine.json("stats", flag, "7d")["total"] for flag in ("--since", "--until")]
    assert [(each["compactions"], each["output_tokens"]) for each in totals] == [(0, 40), (1, 20)]


def test_parts_of_identifiers_and_plurals_are_found(machine):
    text = "Does fetchWalnutOrder2 fail on HTTPServer's port, in both queries, at 3fa9c21e77d0?"
    machine.session().says(text).says("Report the support passports.")
    machine("save")

    with archiver.open_archive() as reader:
        for word in "WalnutOrder fetchwalnut order 2 server ports query 3fa9c21 httpserver".split():
            assert [hit.snippet for hit in reader.search(word)] == [text], word
        assert reader.search("alnut") == reader.search("fetchOrder") == []


@given(st.text("aB1é_ -語İß'", min_size=1, max_size=12), st.text("aB1é_ -語", max_size=5))
def test_a_text_always_has_the_words_that_were_copied_from_it(typed, other):
    if typed.strip():
        text, query = terms.tidy(f"{other} {typed} {other}"), Query(typed)
        table = sqlite3.connect(":memory:")
        table.execute("CREATE VIRTUAL TABLE t USING fts5(a, tokenize='ascii', detail='none')")
        table.execute("INSERT INTO t VALUES (?)", [terms.terms_in(text.encode())])

        assert query.find(text) and query.candidates(text.encode(), side_by_side=False) == [0]
        if expression := query.expression():
            assert table.execute("SELECT 1 FROM t WHERE t MATCH ?", [expression]).fetchone()


def test_hits_are_narrowed_by_kind_tool_and_file(machine, session):
    session.uses("Edit", "Cart edited.", file_path="/shop/src/cart.py", new_string="x")
    session.uses("Write", "Written.", file_path="/shop/src/go_cart.py", content="cart.py")
    session.uses("Read", "The cart's code.", file_path="/shop/src/cart.py")
    machine("save")

    def found(*arguments):
        return [(hit["tool"], hit["kind"]) for hit in machine.json("search", *arguments)]

    assert found("cart", "--kind", "reply") == [(None, "reply")]
    assert sorted(found("cart", "--tool", "read")) == [("Read", "call"), ("Read", "result")]
    for path in ("cart.py", "src/cart.py", "/shop/src/cart.py"):
        assert found("--file", path) == [("Edit", "call")]
    assert found("--file", "/blog/src/cart.py") == []
    machine("search", code=2)


def test_one_session_does_not_crowd_out_the_rest(machine):
    quiet = [machine.session().uses("Read", f"walnut file {number}") for number in range(3)]
    loud = machine.session()
    for number in range(30):
        loud.says(f"walnut {number}")
    machine("save")

    done = machine("search", "walnut", "--limit", 8, "--json")

    sessions = [hit["session_id"] for hit in json.loads(done.out)]
    assert len(sessions) == 8 and set(sessions) == {loud.id, *(each.id for each in quiet)}
    assert "There are more" in done.err
    assert "There are more" not in machine("search", "walnut", "--limit", 33).err


@pytest.mark.parametrize("lost", ["data/*", "snapshots/*"])
def test_a_snapshot_that_could_not_be_read_is_tried_again(
    machine, session, bucket, new_machine, lost
):
    machine.hook(session)
    machine.settle()
    [first] = bucket.glob(f"v1/*/sessions/*/{lost}")
    session.path.write_bytes(b"")
    machine.hook(session.says("A second cart."))
    machine.settle()
    whole, bob = first.read_bytes(), new_machine("bob")
    first.write_bytes(b"torn")

    assert first.name in bob("search", "cart", "--from", bucket).err
    assert snippets(bob, "cart", "--kind", "prompt", "--from", bucket) == ["A second cart."]
    first.write_bytes(whole)
    assert len(snippets(bob, "cart", "--from", bucket)) == 3


@pytest.mark.parametrize("also_uploads", [False, True])
def test_the_worker_keeps_the_index_current_and_it_serves_all_three(
    machine, session, tmp_path, also_uploads
):
    machine("install")
    machine.settle()
    upload = {"ARCHIVER_URL": str(tmp_path / "bucket")} if also_uploads else None
    machine.hook(session.says("Now the walnuts."), "Stop", env=upload)
    machine.settle()
    assert (tmp_path / "bucket").exists() == also_uploads
    for segment in machine.store.rglob("*.zst"):
        segment.unlink()

    assert snippets(machine, "walnuts") == ["Now the walnuts."]
    assert machine.json("sessions")[0]["prompts"] == 2
    assert machine.json("stats")["total"]["output_tokens"] == 20


def test_a_long_log_is_listed_from_its_end_and_still_shows_old_changes(
    machine, bucket, new_machine, monkeypatch
):
    bob = new_machine("bob")
    bob("destination", "add", "team", bucket)

    def uploads(text, days):
        session = bob.session().days_ago(days).says(text)
        backdate(session.path, days)
        bob("save")
        bob("push", "--all")
        return session

    old = uploads("The first walnut.", 30)
    monkeypatch.setattr(following, "LONG_LOG", 0)
    with archiver.open_archive("team") as reader:
        assert len(reader.search("walnut")) == 1
        uploads("A new walnut.", 0)
        starts, list_after = [], FolderStorage.list_after
        monkeypatch.setattr(
            FolderStorage,
            "list_after",
            lambda self, prefix, start: starts.append(prefix) or list_after(self, prefix, start),
        )
        assert len(reader.search("walnut")) == 2
        first_day = min(path.name for path in bucket.glob("v1/bob/log/*"))
        assert starts and not any(first_day in prefix for prefix in starts)
        uploads("An older walnut.", 60)
        assert len(reader.search("walnut")) == 3
        bob("delete", old.id, "--from", "team", "--yes")
        assert len(reader.search("walnut")) == 2
