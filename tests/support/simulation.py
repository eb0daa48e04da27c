"""Two machines and one destination, run through random histories with random faults.

The real code runs on real folders. Only the clock, the threads and the faults are simulated.
Run many with `python -m tests.support.simulation COUNT [FIRST_SEED]`.
"""

import sys
import tempfile
from contextlib import contextmanager

from tests.support.actions import ACTIONS
from tests.support.invariants import check_at_the_end
from tests.support.world import World

FAULTS = {None: 7, "crash": 3, "full disk": 1, "outage": 1, "lost replies": 1}
FAST_DISK = "/dev/shm" if sys.platform == "linux" else None


@contextmanager
def world_of(seed):
    with tempfile.TemporaryDirectory(dir=FAST_DISK) as root, World(root, seed).running() as world:
        try:
            yield world
            check_at_the_end(world)
        except Exception as error:
            error.add_note(f"seed {seed}: {world.story}")
            raise


def simulate(seed, weights=ACTIONS, steps=30):
    with world_of(seed) as world:
        choose = world.random.choices
        for action in choose(list(weights), weights.values(), k=steps):
            [fault] = choose(list(FAULTS), FAULTS.values())
            countdown = int(world.random.expovariate(1 / 14))
            world.act(world.random.choice("ab"), action, fault, countdown)


if __name__ == "__main__":
    count, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    for seed in range(first, first + count):
        simulate(seed)
    print(f"{count} histories kept every promise")
