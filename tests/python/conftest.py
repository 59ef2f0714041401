"""Fixtures for every test. Nothing heavy is imported here, so that the quick tests need only pytest."""

import os
import signal
from pathlib import Path

import pytest

from support import ROOT, SHARED, cache
from support.programs import Program

pytest.register_assert_rewrite("support.logits", "support.validation")

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"

# The user's weight cache is not the tests' to fill or to clear.
os.environ |= {"PIPPIN_CACHE_DIR": str(cache.TEST_CACHE / "pippin"), "PIPPIN_CACHE_BYTES": "0"}

# Each worker has one core, on which a second thread of PyTorch's would mostly spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")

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
def cached():
    """`cached(name, make)` is a folder that is made once for all runs and workers."""
    return cache.cached


@pytest.fixture(scope="session")
def shared():
    """Data that is kept beside the repository, not in it."""
    if not SHARED.is_dir():
        pytest.skip(f"needs the data in {SHARED} (or PIPPIN_SHARED)")
    return SHARED


@pytest.fixture(scope="session")
def smollm():
    """The checkpoint folder of SmolLM2-135M-Instruct."""
    return cache.published_checkpoint(SMOLLM)
