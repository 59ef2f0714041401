"""Running the programs that the build has made."""

import json
import os
import subprocess

import pytest

HANG_SECONDS = 900


class Program:
    """A built program. Arguments may be paths or numbers; `env` adds variables, and a value of None removes one."""

    def __init__(self, path):
        if not path.is_file():
            pytest.fail(f"{path} has not been built; run `make test`, or set PIPPIN_BUILD")
        self.path = path

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    def run(self, *args, input="", env=None, cwd=None):
        """The finished process, whatever its status. Its output is bytes when `input` is, and else strict UTF-8."""
        result = subprocess.run(
            [self.path, *map(str, args)],
            input=input if isinstance(input, bytes) else input.encode(),
            env=self.environment(env),
            cwd=cwd,
            capture_output=True,
            timeout=HANG_SECONDS,
        )
        if not isinstance(input, bytes):  # Not text=True, which would rewrite carriage returns.
            result.stdout = result.stdout.decode()
        result.stderr = result.stderr.decode(errors="replace")
        return result

    def __call__(self, *args, **options):
        """The finished process, which must have succeeded."""
        result = self.run(*args, **options)
        assert result.returncode == 0, f"exit status {result.returncode}: {result.stderr}"
        return result

    def json(self, *args, **options):
        """Runs with --json, and returns the parsed output."""
        return json.loads(self(*args, "--json", **options).stdout)

    def fails(self, *args, status=1, **options):
        """Standard error of a run that must have ended with `status`."""
        result = self.run(*args, **options)
        assert result.returncode == status, f"exit status {result.returncode}, not {status}: {result.stderr}"
        return result.stderr

    @staticmethod
    def environment(changes=None):
        return {name: str(value) for name, value in {**os.environ, **(changes or {})}.items() if value is not None}
