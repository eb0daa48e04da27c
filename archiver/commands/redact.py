"""`archiver redact`"""

import getpass
import sys
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import click

from archiver import api
from archiver.commands import options, output
from archiver.errors import ArchiverError, describe
from archiver.format.archive import Archive
from archiver.settings import config
from archiver.state import decisions
from archiver.system import native
from archiver.system.text import count
from archiver.transfer import destinations

if TYPE_CHECKING:
    from archiver.upkeep.redaction import SessionRedaction

_SHORTEST, _MOST_BYTES = 6, 1 << 16


@click.command("redact", cls=output.Command, context_settings={"allow_extra_args": True})
@options.user
@options.yes
@options.source("every destination")
def command(
    source: str | None, options: Any, identity: tuple[str, ...], user: str | None, yes: bool
) -> None:
    """Take a secret out of what is already stored.

    It asks for the secret, or reads it from stdin, and masks it in later uploads too. With no
    secret, it applies today's rules. The local store is changed only with --from local.
    """
    from archiver.transfer.masking import fingerprints
    from archiver.upkeep import redact

    if click.get_current_context().args:  # click's own message would print it
        raise click.UsageError("give the secret on stdin or at the prompt, never as an argument")
    places = _open(source, dict(options), identity)
    secrets = fingerprints.of_values(_read_secrets())

    found, faults = [], []
    for archive in places:
        try:
            found.append(redact.Redaction(archive, secrets, user))
            output.tell_if_confined(archive)
        except (ArchiverError, OSError) as error:
            faults.append(f"{archive.name} was not searched: {describe(error)}")
    sessions = [session for each in found for session in each.sessions]
    if sessions:
        _show_and_confirm(sessions, yes)
    if secrets:
        decisions.mark_redacted(secrets)
    try:
        for each in found:
            clean = count(each.apply(), "session")
            output.say(f"{each.archive.name}: redacted {clean}.")
            faults += each.faults
    finally:
        redact.clear_caches(secrets, sessions)
        for archive in places:
            archive.storage.close()
    if secrets:
        output.say("This machine masks it in later uploads. A put-only writer must run this too.")
    output.fail_if_any(faults)


def _open(source: str | None, options: dict[str, Any], identity: tuple[str, ...]) -> list[Archive]:
    places = []
    for name in [source] if source else _writable_destinations():
        reader = api.open_archive(name, options=options, identity=identity, warn=output.warn)
        places += reader.archives
    if not places:
        raise ArchiverError("there is no destination; name a place with --from")
    return places


def _show_and_confirm(sessions: list[SessionRedaction], yes: bool) -> None:
    rows = [(s.stored.archive.name, f"{s.stored.user}/{s.stored.name}", s.title) for s in sessions]
    output.say(output.table(rows, ["in", "session", "title"]))
    _confirm(f"Write {count(len(rows), 'session')} again, masked, and remove the old copy?", yes)


def _writable_destinations() -> list[str]:
    known = destinations.in_force(config.valid_policy())
    return [destination.name for destination in known if not destination.settings.read_only]


def _read_secrets() -> list[bytes]:
    """Return each line as a secret, since a private key's lines are seldom shown together."""
    if native.is_terminal(0):
        text = getpass.getpass("The secret, or nothing to apply today's rules: ")
    else:
        data = sys.stdin.buffer.read(_MOST_BYTES + 1)
        if len(data) > _MOST_BYTES:
            raise ArchiverError(f"the secret is over the limit of {_MOST_BYTES >> 10} KiB")
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise ArchiverError("the secret on stdin is not UTF-8") from None
    lines = [line.strip() for line in text.splitlines() if not line.startswith("-----")]
    secrets = [line.encode() for line in lines if len(line) >= _SHORTEST]
    if text.strip() and not secrets:
        raise ArchiverError(f"masking fewer than {_SHORTEST} characters would ruin ordinary text")
    return secrets


def _confirm(question: str, yes: bool) -> None:
    try:  # stdin may have held the secret
        answers = nullcontext(sys.stdin) if yes or native.is_terminal(0) else open(native.TERMINAL)  # noqa: SIM115
    except OSError:
        raise ArchiverError("nothing was changed; add --yes") from None
    with answers as terminal:
        output.confirm(question, yes=yes, answers=terminal)
