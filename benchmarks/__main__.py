"""Run the benchmarks, and print a Markdown table for each part."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import buckets, commands, moving, reading, turns, writing
from benchmarks.bench import Bench
from benchmarks.inputs import Corpus

PARTS = {
    part.__name__: part
    for part in (
        writing.hook,
        writing.stored,
        writing.large,
        writing.many,
        writing.memory,
        turns.turns,
        turns.awaited,
        turns.stop,
        turns.sidecars,
        buckets.arrival,
        buckets.push,
        buckets.masking,
        buckets.crowd,
        moving.copy,
        moving.export,
        moving.tenfold,
        reading.index,
        reading.search,
        reading.show,
        commands.start,
        commands.commands,
    )
}


def main():
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with real transcripts in it")
    parser.add_argument("parts", nargs="*", help=f"all, or any of: {' '.join(PARTS)}")
    parser.add_argument("--seed", type=int, default=1, help="another seed makes other inputs")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"no part is named {unknown.pop()}")
    corpus = Corpus(arguments.corpus, arguments.seed)
    for name in arguments.parts or PARTS:
        with tempfile.TemporaryDirectory() as folder, Bench(Path(folder), corpus) as bench:
            print(f"\n### {name}\n")
            for index, row in enumerate(PARTS[name](bench)):
                print("|", " | ".join(row), "|", flush=True)
                if not index:
                    print("|---" * len(row) + "|")


main()
