"""A few seconds of soak.py."""

import pytest

from support import models
from support.soak import soak


def test_a_short_soak(pippin, cached):
    assert soak(pippin, models.package(cached, "llama-int4"), seconds=3)["outcomes"]


def test_a_short_soak_under_thread_sanitizer(build_dir, cached):
    """A report makes the exit status 66, which fails the soak."""
    program = build_dir / "tests" / "pippin_tsan"
    if not program.exists():
        pytest.skip("needs the target pippin_tsan, which `make test` builds")
    assert soak(program, models.package(cached, "llama-int4"), seconds=5, threads=2)["outcomes"]
