"""Adding a destination: pinning where it is, and trying what this identity may do there."""

from collections.abc import Callable
from contextlib import closing

from archiver.errors import AccessDenied, ArchiverError, NotFound, StorageError
from archiver.format import keys
from archiver.format.archive import Archive
from archiver.settings import config, environment, schema
from archiver.settings.policy import Policy
from archiver.settings.schema import DestinationSettings
from archiver.state import decisions, problems
from archiver.transfer import destinations, membership
from archiver.transfer.destinations import Destination

type Warn = Callable[[str], object]


def connect(
    name: str, settings: DestinationSettings, user: str | None, warn: Warn, *, must_write: bool
) -> None:
    """Try a destination, then put it and any `user` in the settings. A refusal changes nothing."""
    policy = config.valid_policy()
    if user and environment.user() not in (None, user):
        raise ArchiverError(f"ARCHIVER_USER is {environment.user()!r}; unset it to go by {user!r}")
    schema.check_destination(name, settings)
    destination = Destination.of(name, settings)
    try:
        _try(destination, policy, user, warn, must_write)
    except AccessDenied as error:
        raise ArchiverError(f"{error}; {destination.shown_url} was not added") from None
    except StorageError as error:
        warn(f"{error}; it is added all the same, and uploads wait until it answers")
    config.set_destination(name, settings, user)
    if not settings.read_only:
        destination.address_queue()
        destinations.adopt_stranded(destination, config.valid_policy())
    problems.clear(destination.queue.topic)


def _try(
    destination: Destination, policy: Policy, user: str | None, warn: Warn, must_write: bool
) -> None:
    settings, name = destination.settings, keys.name_of(user or policy.user)
    with closing(destination.storage()) as storage:
        settings.options = settings.options | dict(storage.pinned_options())
    with closing(destination.storage()) as storage:
        archive = destination.open(storage)
        if not storage.is_durable:
            warn(f"the system wipes {settings.url}, so it is no safe copy")
        storage.prepare(first_time=True)
        settings.write_only = not _may_list(archive, name)
        if not (user or policy.chosen_user):
            _check_login_name(archive, policy, warn, is_blind=settings.write_only)
        try:
            membership.join(archive, name)
            settings.read_only = False
        except AccessDenied as error:
            if settings.write_only:
                raise AccessDenied(
                    f"{error}; if you are not {name!r} there, add --user NAME"
                ) from None
            if must_write:
                raise AccessDenied(
                    f"{error}; to only read it, use `archiver destination add`"
                ) from None
            settings.read_only = True
        decisions.mark_set_up(destination.place, storage.modules())


def _may_list(archive: Archive, user: str) -> bool:
    try:
        archive.machines(user)
    except AccessDenied:
        return False
    except NotFound:  # the first put makes it
        pass
    return True


def _check_login_name(archive: Archive, policy: Policy, warn: Warn, *, is_blind: bool) -> None:
    membership.refuse_shared_login(archive, policy)
    advice = "if that is not yours alone, run this again with --user NAME"
    if membership.other_machines(archive, keys.name_of(policy.user)):
        warn(f"another machine writes there under your login name, {policy.user!r}; {advice}")
    elif is_blind and membership.has_stock_login(policy):
        warn(f"your sessions go under your login name, {policy.user!r}; {advice}")
