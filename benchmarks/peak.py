"""peak.py REPORT COMMAND...: write the peak KiB and CPU seconds of a command and its workers."""

import ctypes
import os
import sys
from contextlib import suppress

PR_SET_CHILD_SUBREAPER = 36  # Linux only

ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ)
ends = []
with suppress(ChildProcessError):
    while True:
        ends.append(os.wait3(0))
with open(sys.argv[1], "w") as report:
    peak = max(usage.ru_maxrss for _, _, usage in ends)
    print(peak, sum(usage.ru_utime + usage.ru_stime for _, _, usage in ends), file=report)
sys.exit(any(status for _, status, _ in ends))
