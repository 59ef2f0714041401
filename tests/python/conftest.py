"""Fixtures for every test. Nothing heavy is imported here, so that the quick tests need only pytest."""

import fcntl
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
HANG_SECONDS = 900

# A shell starts background jobs with Ctrl-C ignored, and the programs that the tests interrupt would inherit that.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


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


@pytest.fixture(scope="session")
def build_dir():
    return Path(os.environ.get("PIPPIN_BUILD", ROOT / "build")).resolve()


@pytest.fixture(scope="session", autouse=True)
def shared_library(build_dir):
    """The Python package uses the same build as the command."""
    for path in [*build_dir.glob("libpippin.so"), *build_dir.glob("libpippin.dylib")]:
        os.environ.setdefault("PIPPIN_LIBRARY", str(path))


@pytest.fixture(scope="session")
def pippin(build_dir):
    """The command."""
    return Program(build_dir / "pippin")


@pytest.fixture(scope="session")
def probe(build_dir):
    """`probe("name")` is the program built from tests/probes/name.c."""
    return lambda name: Program(build_dir / "tests" / f"probe_{name}")


@pytest.fixture(scope="session")
def cache_dir():
    """A folder that outlives the run."""
    path = Path(os.environ.get("PIPPIN_TEST_CACHE", Path.home() / ".cache" / "pippin-tests")).resolve()
    path.mkdir(parents=True, exist_ok=True)
    return path


@pytest.fixture(scope="session")
def cached(cache_dir):
    """`cached(name, make)` is a folder that `make(folder)` has filled, once for all runs and workers.

    The name must change whenever the content would.
    """

    def folder(name, make):
        path = cache_dir / name
        with open(cache_dir / f"{name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                partial = cache_dir / f"{name}.partial"
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                make(partial)
                partial.rename(path)
        return path

    return folder


@pytest.fixture(scope="session")
def shared():
    """Data that is kept beside the repository, not in it."""
    path = Path(os.environ.get("PIPPIN_SHARED", ROOT.parent / "shared")).resolve()
    if not path.is_dir():
        pytest.skip(f"needs the data in {path} (or PIPPIN_SHARED)")
    return path


@pytest.fixture(scope="session")
def smollm():
    """The checkpoint folder of SmolLM2-135M-Instruct."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    def fetch(name):
        found = try_to_load_from_cache(SMOLLM, name)
        return Path(found if isinstance(found, str) else hf_hub_download(SMOLLM, name))

    names = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    return [fetch(name) for name in names][-1].parent
