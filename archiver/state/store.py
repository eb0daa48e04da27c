"""The local store: an archive like any other, in a folder."""

from archiver.format import keys
from archiver.format.archive import LOCAL, Archive
from archiver.format.stored_session import StoredSession
from archiver.state import home
from archiver.state.sessions import SessionState
from archiver.storage.folder import FolderStorage
from archiver.system import disk


def open_store() -> Archive:
    disk.make_folder(home.path("store"))
    return Archive(LOCAL, FolderStorage(home.path("store")))


def state_of(session: str) -> SessionState:
    """Return a session's state. If that was lost, or never written, the store says whose it is."""
    state = SessionState(session)
    if not state.user:
        archive = open_store()
        for user in archive.users():
            stored = archive.session(user, session)
            if stored.manifests():
                state.user = next((manifest.user for manifest in stored.sound_manifests()), user)
    return state


def session_of(state: SessionState) -> StoredSession:
    return open_store().session(keys.name_of(state.user), state.session)


def session_named(session: str) -> StoredSession:
    return session_of(state_of(session))


def every_session() -> list[StoredSession]:
    archive = open_store()
    return [
        archive.session(user, name)
        for user in archive.users()
        for name in archive.session_names(user)
    ]
