"""Prints each benchmark as a Markdown table."""

import argparse
import os
import platform
import random
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks.features import added, commands, scaling, shapes
from benchmarks.under_pytest import peers, suite
from benchmarks.verdicts import verdicts

TABLES = {table.__name__: table for table in (peers, verdicts, added, scaling, shapes, suite, commands)}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)} (default: all)")
parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="for the generated inputs")
parser.add_argument("--rounds", type=int, default=5)
arguments = parser.parse_args()
if unknown := set(arguments.tables) - TABLES.keys():
    parser.error(f"there is no table called {unknown.pop()}")

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
packages = ", ".join(f"{name} {version(name)}" for name in ("openai", "pytest", "vcrpy", "cassetter"))
print(f"Seed {arguments.seed}; {os.cpu_count()} cores; Python {platform.python_version()}; {packages}")
for name in arguments.tables or TABLES:
    print()
    with tempfile.TemporaryDirectory() as scratch:
        for number, row in enumerate(TABLES[name](Path(scratch), arguments.seed, arguments.rounds)):
            print(f"| {' | '.join(map(str, row))} |" + ("" if number else "\n" + "|---" * len(row) + "|"), flush=True)
