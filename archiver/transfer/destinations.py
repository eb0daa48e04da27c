"""Destinations, and the one place where a name or a URL is resolved to one."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from archiver.errors import ArchiverError
from archiver.format import keys
from archiver.format.archive import LOCAL, Archive
from archiver.format.encryption import Cipher
from archiver.plugin_host.guard import GuardedStorage
from archiver.settings import config
from archiver.settings.environment import URL_VARIABLE, EnvironmentUrl, normal_url, place_of
from archiver.settings.policy import Policy
from archiver.settings.schema import DestinationSettings
from archiver.system import shells
from archiver.system.text import count, without_credentials
from archiver.transfer import queues
from archiver.transfer.queues import Queue

if TYPE_CHECKING:
    from archiver.transfer.masking.masker import Masker


@dataclass
class Destination:
    """An archive other than the local store: from the settings, ARCHIVER_URL or a typed URL."""

    name: str
    settings: DestinationSettings
    id: str

    @classmethod
    def of(cls, name: str, settings: DestinationSettings) -> Destination:
        return cls(name, settings, settings.id(name))

    @classmethod
    def of_environment(cls, given: EnvironmentUrl) -> Destination:
        return cls(URL_VARIABLE, DestinationSettings(url=given.url), given.id)

    @property
    def is_from_environment(self) -> bool:
        return self.name == URL_VARIABLE

    @property
    def shown_url(self) -> str:
        return without_credentials(self.settings.url)

    @property
    def place(self) -> str:
        return place_of(self.settings.url)

    @property
    def queue(self) -> Queue:
        return Queue(self.id)

    def address_queue(self) -> None:
        url = {"url": self.shown_url} if self.is_from_environment else {}
        self.queue.address_to(name=self.name, place=self.place, **url)

    def masker(self) -> Masker:
        from archiver.transfer.masking.masker import Masker

        return Masker(builtin=self.settings.mask_secrets, patterns=self.settings.mask_patterns)

    def storage(self) -> GuardedStorage:
        return GuardedStorage(self.name, self.settings)

    def open(self, storage: GuardedStorage | None = None) -> Archive:
        cipher = Cipher(self.settings.recipients, self.settings.identity)
        return Archive(
            self.name,
            storage or self.storage(),
            cipher,
            self.place,
            is_folder=self.settings.url.startswith("file:"),
            own_user=keys.name_of(Policy().user),
        )


def configured(policy: Policy) -> list[Destination]:
    """Return the destinations in config.toml; none while it is broken."""
    if policy.error:
        return []
    return [Destination.of(*named) for named in config.destinations(policy).items()]


def written_to(policy: Policy) -> list[Destination]:
    return [each for each in configured(policy) if not each.settings.read_only]


def in_force(policy: Policy) -> list[Destination]:
    """Return those in config.toml, and this process's ARCHIVER_URL."""
    given = policy.environment_url()
    return configured(policy) + ([Destination.of_environment(given)] if given else [])


def to_push(policy: Policy) -> list[Destination]:
    """Return those in config.toml, and each ARCHIVER_URL that is still owed something."""
    found = written_to(policy)
    for queue in queues.every():
        addressee = queue.addressee()
        if addressee.url and queue.owed() and not policy.error:
            settings = DestinationSettings(url=addressee.url, options=addressee.options)
            found.append(Destination(URL_VARIABLE, settings, queue.id))
    return found


def stranded(policy: Policy) -> list[Queue]:
    """Return the queues that are not empty, and whose destination has left the settings."""
    return [
        queue for queue in queues.every() if queue.is_stranded(policy.destinations) and queue.owed()
    ]


def describe_stranded(queue: Queue, policy: Policy) -> str:
    owed, name = count(queue.count(), "snapshot"), queue.addressee().name or queue.id
    forget = f"`archiver destination remove {queue.id}` forgets them"
    for successor in configured(policy):
        if _succeeds(successor, queue):
            add = shells.of_user().join(
                ["archiver", "destination", "add", successor.name, successor.shown_url]
            )
            return (
                f"{owed} still owed to {name}, whose name, URL or recipients have changed; "
                f"`{add}` sends them there, and {forget}"
            )
    return f"{owed} still owed to {name}, which is not in the settings; put it back, or {forget}"


def adopt_stranded(destination: Destination, policy: Policy) -> None:
    """Give a destination what was owed to it before its name, URL or recipients changed."""
    for queue in stranded(policy):
        if _succeeds(destination, queue):
            destination.address_queue()
            destination.queue.take_over(queue)


def _succeeds(destination: Destination, queue: Queue) -> bool:
    earlier = queue.addressee()
    return earlier.name == destination.name or earlier.place == destination.place


def is_url(text: str) -> bool:
    return any(character in text for character in ":/\\")


def resolve(name_or_url: str, policy: Policy) -> Destination:
    """Return the destination with this name or URL. Any other URL gets the default settings."""
    known = in_force(policy)
    if is_url(name_or_url):
        url = normal_url(name_or_url)
        unknown = Destination.of(without_credentials(url), DestinationSettings(url=url))
        return next((each for each in known if each.settings.url == url), unknown)
    for destination in known:
        if destination.name == name_or_url:
            return destination
    names = ", ".join([LOCAL, *(destination.name for destination in known)])
    raise ArchiverError(
        policy.error or f"no destination is named {name_or_url!r}; give a URL, or one of: {names}"
    )


def masker_for_sharing(policy: Policy) -> Masker:
    """A file that is made for others could go to anyone, so every destination's patterns apply."""
    from archiver.transfer.masking.masker import Masker

    if policy.error:
        raise ArchiverError(f"{policy.error}; its mask_patterns cannot be applied")
    return Masker(patterns=[p for each in configured(policy) for p in each.settings.mask_patterns])
