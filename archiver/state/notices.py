"""Things that the user is told once, when a session next starts."""

import os

from archiver.state import home
from archiver.system import disk

_WAITING = ("state", "notices", "waiting")
_TOLD = ("state", "notices", "told")


def tell_once(topic: str, message: str) -> None:
    if not any(os.path.exists(home.path(*folder, topic)) for folder in (_WAITING, _TOLD)):
        home.log(message)
        home.save({"message": message}, *_WAITING, topic, durable=False)


def take(most: int) -> list[str]:
    """Return some of the waiting messages, which then count as told."""
    messages = []
    for topic in disk.names_in(home.path(*_WAITING))[:most]:
        messages.append(home.field(home.load(*_WAITING, topic), "message", ""))
        home.save({}, *_TOLD, topic, durable=False)
        disk.remove(home.path(*_WAITING, topic))
    return messages
