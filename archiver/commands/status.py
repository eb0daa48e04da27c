"""`archiver status`"""

import os
from typing import Any

import click

from archiver.capture import spool
from archiver.claude import payload, registration
from archiver.commands import options, output
from archiver.errors import ArchiverError, describe
from archiver.format import keys
from archiver.reading.pages.labels import local_time
from archiver.settings.policy import Policy
from archiver.state import home, problems, store
from archiver.system.text import count, one_line, without_credentials
from archiver.transfer import queues


@click.command("status", cls=output.Command)
@options.as_json
def command(as_json: bool) -> None:
    """Show what is saved, what is owed, and what has failed.

    Exits 1 when something failed and is still owed. It contacts no destination.
    """
    status = _gather()
    if as_json:
        output.as_json(status)
    else:
        _tell(status)
    if not status["ok"]:
        raise click.exceptions.Exit(1)


def _gather() -> dict[str, Any]:
    from archiver.plugin_host import registry
    from archiver.transfer import push

    policy, archive = Policy(), store.open_store()
    targets = [] if policy.error else push.targets(policy)
    destinations = [
        _destination(t.name, without_credentials(t.destination.url), t.box) for t in targets
    ]
    known = {target.box.id for target in targets}
    destinations += [
        _destination(box.id, None, box)
        for box in queues.every()
        if box.id not in known and box.owed()
    ]
    entries = [entry for user in archive.users() for entry in archive.log_entries(user)]
    blocking = [
        policy.error,
        *(problems.Problem(t).message for t in (problems.SPOOL, problems.SWEEP)),
    ]
    faults = [fault for plugin in registry.load().plugins for fault in plugin.faults()]
    return {
        "ok": not any(blocking) and not any(each["error"] and each["url"] for each in destinations),
        "home": home.path(),
        "user": policy.user,
        "installed_in": _installed_in(),
        "sessions": len({entry.session for entry in entries}),
        "snapshots": len(entries),
        "newest": max((entry.snapshot.created for entry in entries), default=None),
        "unsealed": len(spool.waiting()),
        "destinations": destinations,
        "problems": [
            text for text in [*blocking, problems.Problem(problems.HOOK).message, *faults] if text
        ],
    }


def _destination(name: str, url: str | None, box: queues.Queue) -> dict[str, Any]:
    owed, problem = box.count(), problems.Problem(box.topic)
    failing = bool(owed and problem.message)
    since = keys.timestamp(keys.snapshot_id(problem.first_seen, "")) if failing else None
    return {
        "name": name,
        "url": url,
        "owed": owed,
        "error": problem.message if failing else None,
        "failing_since": since,
    }


def _installed_in() -> list[str]:
    found = []
    for path in registration.settings_path(), registration.settings_path(os.getcwd()):
        try:
            found += [path] * any(registration.ClientSettings(path).entries(payload.PRE_COMPACT))
        except (ArchiverError, OSError) as error:
            output.warn(describe(error))
    return found


def _tell(status: dict[str, Any]) -> None:
    hook = ", ".join(status["installed_in"]) or "not registered; run `archiver install`"
    kept = f"{count(status['snapshots'], 'snapshot')} of {count(status['sessions'], 'session')}"
    newest = f", the newest at {local_time(status['newest'])}" if status["newest"] else ""
    output.say(
        f"Hook:   {hook}\nUser:   {status['user']}\nStore:  {status['home']}: {kept}{newest}"
    )
    for each in status["destinations"]:
        owed = f"{count(each['owed'], 'snapshot')} owed" if each["owed"] else "nothing owed"
        where = (
            each["url"]
            or f"not in valid settings; `archiver destination remove {each['name']}` forgets it"
        )
        output.say(f"Destination {each['name']} ({where}): {owed}")
        if each["error"]:
            output.say(
                f"  failing since {local_time(each['failing_since'])}: {one_line(each['error'])}"
            )
    for problem in status["problems"]:
        output.say(f"Problem: {one_line(problem)}")
