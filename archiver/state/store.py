"""The local store: an archive like any other, in a folder."""

from archiver.format import keys
from archiver.format.archive import LOCAL, Archive, StoredSession
from archiver.state import home
from archiver.state.sessions import Head
from archiver.storage.folder import FolderStorage
from archiver.system import posix


def open_store() -> Archive:
    posix.make_folder(home.path("store"))
    return Archive(LOCAL, FolderStorage(home.path("store")))


def folder_of(head: Head) -> StoredSession:
    return open_store().session(keys.name_of(head.user or ""), head.session)


def head_of(session: str) -> Head:
    """Return a session's head. If it was lost, or never written, the store says whose it is."""
    head = Head(session)
    archive = open_store()
    for user in archive.users() if not head.user else ():
        folder = archive.session(user, session)
        if manifests := folder.manifests():
            newest = folder.read_manifest(manifests[max(manifests)])
            head.user, head.project = newest.user, head.project or newest.project
    return head
