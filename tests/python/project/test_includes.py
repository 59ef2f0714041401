"""Includes point one way: each folder sees only the layers below it."""

import re

import pytest

from support import ROOT

pytestmark = pytest.mark.quick

BELOW = {
    "base": [],
    "kernels": ["base"],
    "weights": ["kernels"],
    "graph": ["base"],
    "ops": ["graph", "weights"],
    "formats": ["graph"],
    "passes": ["ops"],
    "text": ["base"],
    "cache": ["base"],
    "runtime": ["passes", "cache"],
    "backends": ["runtime"],
    "conventions": ["ops", "formats"],
    "checkpoint": ["conventions"],
    "export": ["checkpoint", "passes"],
    "decoder": ["runtime", "conventions"],
    "sampling": ["text", "kernels"],
    "drafters": ["decoder", "checkpoint"],
    "model": ["drafters", "backends", "sampling"],
    "tasks": ["model", "export"],
}
CLIENTS = ["cli", "server", "examples", "python"]


def visible(layer):
    return {layer}.union(*map(visible, BELOW[layer]))


def wrong_includes(root):
    """Each include that breaks the rule, as "file: header"."""
    for folder in [*sorted((root / "src").iterdir()), *(root / name for name in CLIENTS)]:
        is_client = folder.parent == root
        allowed = {"base"} if is_client else visible(folder.name)
        for path in sorted(folder.rglob("*.[ch]")):
            for header in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', path.read_text(), re.MULTILINE):
                top = header.split("/")[0]
                past_umbrella = is_client and top == "pippin"
                if ".." in header or past_umbrella or top in (BELOW.keys() | CLIENTS) - allowed - {folder.name}:
                    yield f"{path.relative_to(root)}: {header}"


def test_includes_point_one_way():
    assert list(wrong_includes(ROOT)) == []


def test_upward_and_sideways_includes_are_found(tmp_path):
    files = {
        "src/ops/a.c": ["kernels/x.h", "base/x.h", "formats/x.h"],
        "src/base/a.h": ["pippin/core.h", "../graph/x.h"],
        "cli/a.c": ["pippin.h", "base/x.h", "text/x.h"],
    }
    for name, headers in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("".join(f'#include "{header}"\n' for header in headers))
    wrong = ["src/base/a.h: ../graph/x.h", "src/ops/a.c: formats/x.h", "cli/a.c: text/x.h"]
    assert list(wrong_includes(tmp_path)) == wrong


def test_the_umbrella_header_lists_every_public_header():
    listed = re.findall(r'#include "pippin/(.+)"', (ROOT / "include" / "pippin.h").read_text())
    assert sorted(listed) == sorted(path.name for path in (ROOT / "include" / "pippin").iterdir())
