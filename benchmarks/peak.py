"""peak.py REPORT COMMAND...: write the peak KiB of a command and its workers. Linux only."""

import ctypes
import os
import sys
from contextlib import suppress

PR_SET_CHILD_SUBREAPER = 36

ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ)
ends = []
with suppress(ChildProcessError):
    while True:
        ends.append(os.wait3(0))
with open(sys.argv[1], "w") as report:
    report.write(str(max(usage.ru_maxrss for _, _, usage in ends)))
sys.exit(any(status for _, status, _ in ends))
