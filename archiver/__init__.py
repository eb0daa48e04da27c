"""Keep coding agents' transcripts. These names are the public API, for programs and plugins."""

# Modules on the hook's path set this themselves: importing `typing` costs a tenth of its time.
TYPE_CHECKING = False

if TYPE_CHECKING:
    from archiver.agents.contract import Agent as Agent
    from archiver.agents.contract import LiveSession as LiveSession
    from archiver.agents.contract import Restoration as Restoration
    from archiver.agents.contract import RestoredFile as RestoredFile
    from archiver.agents.contract import SavedSession as SavedSession
    from archiver.agents.event import Event as Event
    from archiver.agents.hook import AgentHook as AgentHook
    from archiver.agents.hook_file import HookFile as HookFile
    from archiver.agents.rows import Compaction as Compaction
    from archiver.agents.rows import Edit as Edit
    from archiver.agents.rows import Entry as Entry
    from archiver.agents.rows import Kind as Kind
    from archiver.agents.rows import Row as Row
    from archiver.agents.rows import Speaker as Speaker
    from archiver.agents.rows import Usage as Usage
    from archiver.agents.values import entries_of as entries_of
    from archiver.api import open_archive as open_archive
    from archiver.errors import AccessDenied as AccessDenied
    from archiver.errors import ArchiverError as ArchiverError
    from archiver.errors import NotFound as NotFound
    from archiver.errors import StorageError as StorageError
    from archiver.format.snapshot import Snapshot as Snapshot
    from archiver.plugin_host.hooks import hookimpl as hookimpl
    from archiver.reading.listing import Filters as Filters
    from archiver.reading.reader import Reader as Reader
    from archiver.reading.search.finding import Hit as Hit
    from archiver.reading.search.finding import Hits as Hits
    from archiver.reading.summaries import SessionSummary as SessionSummary
    from archiver.storage.contract import MAX_OBJECT_SIZE as MAX_OBJECT_SIZE
    from archiver.storage.contract import Storage as Storage
    from archiver.storage.folder import FolderStorage as FolderStorage
else:
    _MODULES = {
        "Agent": "agents.contract",
        "LiveSession": "agents.contract",
        "Restoration": "agents.contract",
        "RestoredFile": "agents.contract",
        "SavedSession": "agents.contract",
        "Event": "agents.event",
        "AgentHook": "agents.hook",
        "HookFile": "agents.hook_file",
        "Compaction": "agents.rows",
        "Edit": "agents.rows",
        "Entry": "agents.rows",
        "Kind": "agents.rows",
        "Row": "agents.rows",
        "Speaker": "agents.rows",
        "Usage": "agents.rows",
        "entries_of": "agents.values",
        "open_archive": "api",
        "AccessDenied": "errors",
        "ArchiverError": "errors",
        "NotFound": "errors",
        "StorageError": "errors",
        "Snapshot": "format.snapshot",
        "hookimpl": "plugin_host.hooks",
        "Filters": "reading.listing",
        "Reader": "reading.reader",
        "Hit": "reading.search.finding",
        "Hits": "reading.search.finding",
        "SessionSummary": "reading.summaries",
        "MAX_OBJECT_SIZE": "storage.contract",
        "Storage": "storage.contract",
        "FolderStorage": "storage.folder",
    }
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        """Import a public name on first use, so that the hook pays for none of them."""
        if name not in _MODULES:
            raise AttributeError(f"module 'archiver' has no attribute {name!r}")
        return getattr(__import__(f"archiver.{_MODULES[name]}", fromlist=[name]), name)
