"""The two pure decisions: whether a snapshot may leave, and what sealing does with a capture."""

import json

import pytest
from archiver_claude.agent import AGENT

from archiver.agents.trail import Trail
from archiver.capture.plan import Facts, Step, decide
from archiver.format import keys
from archiver.format.manifest import Folders
from archiver.transfer.permission import Evidence, Hold, Request, Terms, why_held

ADDED = 1_800_000_000 * 10**9
BEFORE, AFTER, LATER = ADDED - 10**9, ADDED + 10**9, ADDED + 10**10
TERMS = Terms(exclude=["/private/*"], projects=["/work"], added_ns=ADDED)


def evidence(projects=("/work/shop",), visited=(), active=AFTER, saved=AFTER, **others):
    folders = Folders(frozenset(projects), frozenset(visited))
    return Evidence(keys.snapshot_id(saved, "0" * 8), folders, active, **others)


PRUNED = keys.snapshot_id(AFTER, "f" * 8)
CASES = {
    "plain": (evidence(), None, None),
    "began in an excluded folder": (evidence(["/private/diary"]), Hold.EXCLUDED, Hold.EXCLUDED),
    "passed through one": (evidence(visited=["/private"]), Hold.EXCLUDED, Hold.EXCLUDED),
    "passed through another": (evidence(visited=["/tmp"]), None, None),
    "resumed outside": (evidence(["/work", "/hobby"]), *[Hold.OUTSIDE_PROJECTS] * 2),
    "no known folder": (evidence([]), *[Hold.OUTSIDE_PROJECTS] * 2),
    "came from there": (evidence(["/bob", "/work"], came_from_there={"/bob"}), None, None),
    "came from there, but is excluded": (
        evidence(["/private/x", "/work"], came_from_there={"/private/x"}),
        *[Hold.EXCLUDED] * 2,
    ),
    "old, with a fresh file": (evidence(active=BEFORE), Hold.TOO_OLD, None),
    "nothing dated": (evidence(active=0), Hold.TOO_OLD, None),
    "deleted there": (evidence(active=LATER, deleted_there=True), *[Hold.DELETED] * 2),
    "pruned there": (evidence(pruned_through=PRUNED), *[Hold.PRUNED] * 2),
    "pruned, then only opened": (evidence(saved=LATER, pruned_through=PRUNED), *[Hold.PRUNED] * 2),
    "pruned, then continued": (
        evidence(saved=LATER, active=LATER, pruned_through=PRUNED),
        None,
        None,
    ),
}


@pytest.mark.parametrize(("given", "by_itself", "when_asked"), CASES.values(), ids=CASES)
def test_whether_a_snapshot_may_go(given, by_itself, when_asked):
    assert why_held(given, TERMS, Request.NEW) is by_itself
    assert why_held(given, TERMS, Request.HISTORY) is when_asked
    assert why_held(given, TERMS, Request.COPY) is when_asked


@pytest.mark.parametrize(
    ("facts", "step"),
    [
        ("", Step.WRITE),
        ("is_same_as_previous", Step.UNCHANGED),
        ("is_same_as_previous is_compaction", Step.WRITE),
        ("is_same_as_previous is_dated_copy", Step.WRITE),
        ("is_same_as_previous was_pruned", Step.WRITE),
        ("is_half_sealed is_sealed", Step.FINISH),
        ("is_sealed is_dated_copy", Step.UNCHANGED),
        ("is_excluded is_compaction", Step.SKIP_EXCLUDED),
        ("was_deleted is_named", Step.SKIP_DELETED),
        ("was_deleted is_compaction", Step.WRITE),
        ("was_pruned is_as_when_pruned", Step.SKIP_PRUNED),
        ("was_pruned is_as_when_pruned is_named", Step.WRITE),
        ("is_as_when_restored is_named", Step.SKIP_RESTORED),
        ("is_empty", Step.SKIP_EMPTY),
    ],
)
def test_what_sealing_does(facts, step):
    assert decide(Facts(**dict.fromkeys(facts.split(), True))) is step


def test_a_trail_is_the_same_wherever_it_is_cut(session):
    session.changes_folder("/tmp").says("Still there.").replies("Yes.")
    session.moves_to("/elsewhere").says("Resumed.").compacts()
    session.row("attachment", attachment={"type": "environment", "snapshot": [1]})
    lines = [json.dumps([1]).encode(), *session.data.splitlines()]

    for cut in range(len(lines) + 1):
        trail = Trail().continued(AGENT.rows, lines[:cut]).continued(AGENT.rows, lines[cut:])
        assert trail.prompted_in == {trail.first, "/elsewhere"}
        assert trail.visited == trail.prompted_in | {"/tmp"}
