"""Sessions of any size, made of real rows under new uuids so that nothing can be deduplicated."""

import random
import re
import uuid
from itertools import cycle

MB = 10**6
_UUID_START = re.compile(rb'(?<=")[0-9a-f]{8}(?=-[0-9a-f]{4}-[0-9a-f]{4}-)')


class Corpus:
    def __init__(self, folder, seed):
        found = (path for path in folder.rglob("*.jsonl") if path.parts[-3] == "projects")
        self.paths = sorted(path for path in found if not path.name.startswith("agent-"))
        if not self.paths:
            raise SystemExit(f"{folder} has no projects/PROJECT/SESSION.jsonl in it")
        self.random = random.Random(seed)
        contents = [path.read_bytes() for path in self.paths]
        templates = [_UUID_START.split(data) for data in contents if data.endswith(b"\n")]
        self.random.shuffle(templates)
        self._templates = cycle(templates)

    def new_id(self):
        return str(uuid.UUID(bytes=self.random.randbytes(16), version=4))

    def usual(self):
        """Return the next real session, as a new one."""
        return self.random.randbytes(4).hex().encode().join(next(self._templates))

    def grow(self, session, size):
        """Append about so many bytes of whole rows to a session."""
        while size > 0:
            data = self.usual()
            data = data[: data.find(b"\n", size) + 1 or None]
            session.append(data)
            size -= len(data)
        return session

    def session(self, machine, size):
        return self.grow(machine.session(self.new_id()), size)

    def sessions(self, machine, count):
        """Put usual sessions on a machine, in 20 projects."""
        projects = cycle(machine.home / "work" / f"project-{number}" for number in range(20))
        return [
            machine.session(self.new_id(), next(projects)).append(self.usual())
            for _ in range(count)
        ]

    def fill(self, machine, size, each=None):
        """Put about so many bytes on a machine, in usual sessions or in ones of `each` bytes."""
        total = 0
        while total < size:
            added = [self.session(machine, each)] if each else self.sessions(machine, 100)
            total += sum(session.path.stat().st_size for session in added)
        return total
