"""Keep every Claude Code transcript. These names are the public API, for programs and plugins."""

# Modules on the hook's path set this themselves: importing `typing` costs a tenth of its time.
TYPE_CHECKING = False

if TYPE_CHECKING:
    from archiver.api import open_archive as open_archive
    from archiver.errors import AccessDenied as AccessDenied
    from archiver.errors import ArchiverError as ArchiverError
    from archiver.errors import NotFound as NotFound
    from archiver.errors import StorageError as StorageError
    from archiver.format.snapshot import Snapshot as Snapshot
    from archiver.plugin_host.hooks import hookimpl as hookimpl
    from archiver.reading.listing import Filters as Filters
    from archiver.reading.reader import Reader as Reader
    from archiver.storage.contract import MAX_OBJECT_SIZE as MAX_OBJECT_SIZE
    from archiver.storage.contract import Storage as Storage
    from archiver.storage.folder import FolderStorage as FolderStorage
else:
    _MODULES = {
        "open_archive": "api",
        "AccessDenied": "errors",
        "ArchiverError": "errors",
        "NotFound": "errors",
        "StorageError": "errors",
        "Snapshot": "format.snapshot",
        "hookimpl": "plugin_host.hooks",
        "Filters": "reading.listing",
        "Reader": "reading.reader",
        "MAX_OBJECT_SIZE": "storage.contract",
        "Storage": "storage.contract",
        "FolderStorage": "storage.folder",
    }
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        """Import a public name on first use, so that the hook pays for none of them."""
        from importlib import import_module

        if name not in _MODULES:
            raise AttributeError(f"module 'archiver' has no attribute {name!r}")
        return getattr(import_module(f"archiver.{_MODULES[name]}"), name)
