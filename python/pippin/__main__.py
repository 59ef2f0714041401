"""`python -m pippin script.py` runs a script that was written for a Mac, with pippin as coremltools' runtime."""

import argparse
import os
import runpy
import sys

from . import coreml
from ._library import MATHS
from .errors import Error


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m pippin",
        usage="%(prog)s [OPTIONS] SCRIPT [ARGUMENT ...]",
        description="Runs a script with pippin as coremltools' runtime.",
    )
    parser.add_argument("--threads", type=int, metavar="N", help="threads for each model (default: one per core)")
    parser.add_argument("--math", choices=MATHS, help="the arithmetic (default: exact)")
    parser.add_argument("--force", action="store_true", help="on a Mac, replace Apple's runtime")
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT is the name of a module")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGUMENT ...]")
    given = parser.parse_args()
    if not given.command:
        parser.error("the script is missing")
    script = given.command[0]
    if not given.is_module and not os.path.exists(script):
        parser.error(f"there is no script '{script}'; for the commands, run `pippin`")
    try:
        coreml.install(threads=given.threads, math=given.math, force=given.force)
    except (Error, ModuleNotFoundError) as error:
        sys.exit(f"pippin: {error}")

    sys.argv = given.command
    if given.is_module:
        runpy.run_module(script, run_name="__main__", alter_sys=True)
        return
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.path.dirname(os.path.realpath(script))  # As `python script.py` has it.
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    main()
