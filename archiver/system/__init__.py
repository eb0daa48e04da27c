"""What any program needs of its machine: files, locks, threads and the terminal.

`native` is the module for this system. All three have the names in `posix.__all__`.
"""

import sys

if sys.platform == "win32":
    from archiver.system import windows as native
elif sys.platform == "darwin":
    from archiver.system import macos as native
else:
    from archiver.system import posix as native

__all__ = ["native"]
