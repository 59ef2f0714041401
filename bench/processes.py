"""Runs the programs that are compared."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass


class BenchError(Exception):
    """A failure whose message says all that the user needs."""


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run(*arguments: object, variables: Mapping[str, str] | None = None, text: str = "") -> Finished:
    """`variables` add to the environment, and `text` is the standard input."""
    command = [str(argument) for argument in arguments]
    environment = {**os.environ, **(variables or {})}
    started = time.perf_counter()
    try:
        result = subprocess.run(command, input=text.encode(), env=environment, capture_output=True, check=False)
    except OSError as error:
        raise BenchError(f"{command[0]}: {error.strerror}") from error
    seconds = time.perf_counter() - started
    if result.returncode:
        last_lines = "\n".join(result.stderr.decode(errors="replace").splitlines()[-10:])
        raise BenchError(f"{shlex.join(command)} ended with status {result.returncode}:\n{last_lines}")
    return Finished(result.stdout.decode(errors="replace"), seconds)
