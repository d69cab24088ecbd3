"""Fuzzes one parser: `python -m tests.fuzz.run TARGET SECONDS`, after `pip install atheris`.

An input that raises, takes too long or takes too much memory is saved in found/, where the tests replay it.
"""

import os
import sys
import tempfile
from pathlib import Path

import atheris

SECONDS_AN_INPUT, MEMORY_MB, LONGEST_INPUT = 10, 1024, 8192


def main(arguments):
    # The product imports much of itself only when it is needed, so the hook stays on throughout.
    with atheris.instrument_imports(include=["nnrpdump", "dissectors"]), tempfile.TemporaryDirectory() as corpus:
        from tests.fuzz.targets import FOUND, TARGETS

        if len(arguments) != 2 or arguments[0] not in TARGETS or not arguments[1].isdigit():
            sys.exit(f"usage: python -m tests.fuzz.run TARGET SECONDS\ntargets: {' '.join(TARGETS)}")
        name, seconds = arguments
        FOUND.mkdir(exist_ok=True)
        for index, seed in enumerate(TARGETS[name].seeds()):
            Path(corpus, str(index)).write_bytes(seed)
            TARGETS[name].take(seed)
        # libFuzzer ends its process without unwinding, so the parent is left to remove the corpus.
        if child := os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        options = {
            "max_total_time": seconds,
            "timeout": SECONDS_AN_INPUT,
            "rss_limit_mb": MEMORY_MB,
            "max_len": LONGEST_INPUT,
            "artifact_prefix": FOUND / f"{name}.",
            "print_final_stats": 1,
        }
        atheris.Setup([name, corpus, *(f"-{key}={value}" for key, value in options.items())], TARGETS[name].take)
        atheris.Fuzz()


if __name__ == "__main__":
    main(sys.argv[1:])
