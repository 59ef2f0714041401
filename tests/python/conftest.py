"""Fixtures for every test. Nothing heavy is imported here, so that the quick tests need only pytest."""

import fcntl
import os
import shutil
import signal
from pathlib import Path

import pytest

from support import ROOT
from support.programs import Program

pytest.register_assert_rewrite("support.logits", "support.validation")

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"

# A shell starts background jobs with Ctrl-C ignored, and the programs that the tests interrupt would inherit that.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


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
