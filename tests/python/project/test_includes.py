"""Includes point one way: each folder sees only the layers below it, and nothing forms a cycle."""

import graphlib
import re
from pathlib import Path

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
    "grammar": ["text"],
    "cache": ["base"],
    "runtime": ["passes", "cache"],
    "backends": ["runtime"],
    "conventions": ["ops", "formats"],
    "checkpoint": ["conventions"],
    "export": ["checkpoint", "passes"],
    "decoder": ["runtime", "conventions"],
    "sampling": ["grammar", "kernels"],
    "drafters": ["decoder", "checkpoint"],
    "model": ["drafters", "backends", "sampling"],
    "learning": ["weights"],
    "tasks": ["model", "export", "learning"],
}
CLIENTS = ["cli", "server", "examples", "python"]


def visible(layer):
    return {layer}.union(*map(visible, BELOW[layer]))


def includes(root):
    """Each source file, with each header that it names."""
    for folder in ["src", "include", *CLIENTS]:
        for path in sorted((root / folder).rglob("*.[ch]")):
            for header in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', path.read_text(), re.MULTILINE):
                yield path.relative_to(root), Path(header)


def is_allowed(path, header):
    top = header.parts[0]
    if ".." in header.parts:
        return False
    if path.parts[0] != "src":
        own = {"pippin"} if path.parts[0] == "include" else {"base", path.parts[0]}
        return top in own or top not in {*BELOW, *CLIENTS, "pippin"}
    layer = path.parts[1]
    if top == "tasks":  # A task reaches another only through the public headers.
        return path.parts[1:3] == header.parts[:2]
    if top == "backends" and layer == "backends":  # Only their table knows them all.
        return len(path.parts) == 3 or path.parts[2] == header.parts[1]
    if top == "backends":
        return layer == "model" and len(header.parts) == 2
    return top in visible(layer) or top not in {*BELOW, *CLIENTS}


def wrong_includes(root):
    return [f"{path}: {header}" for path, header in includes(root) if not is_allowed(path, header)]


def find_cycle(root, node):
    """A cycle among the files, or among whatever `node` makes of them."""
    graph = graphlib.TopologicalSorter()
    for path, header in includes(root):
        for folder in [path.parent, Path(path.parts[0]), Path("src"), Path("include")]:
            if (root / folder / header).is_file():
                if node(path) != node(folder / header):
                    graph.add(node(path), node(folder / header))
                break
    try:
        graph.prepare()
    except graphlib.CycleError as error:
        return sorted(map(str, set(error.args[1])))
    return None


def folder_of(path):
    return path.parent


def test_includes_point_one_way():
    assert wrong_includes(ROOT) == []


@pytest.mark.parametrize("node", [Path, folder_of], ids=["headers", "folders"])
def test_there_is_no_cycle(node):
    assert find_cycle(ROOT, node) is None


def write(root, files):
    for name, headers in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("".join(f'#include "{header}"\n' for header in headers))


def test_upward_and_sideways_includes_are_found(tmp_path):
    files = {  # The last header of each is wrong.
        "src/backends/a/a.c": ["backends/a/x.h", "backends/b/x.h"],
        "src/base/a.h": ["pippin/core.h", "../graph/x.h"],
        "src/model/a.c": ["backends/x.h", "backends/cpu/x.h"],
        "src/ops/a.c": ["kernels/x.h", "base/x.h", "formats/x.h"],
        "src/tasks/a/a.c": ["tasks/a/x.h", "pippin/b.h", "tasks/b/x.h"],
        "src/tasks/b/b.c": ["model/x.h", "backends/x.h"],
        "cli/a.c": ["pippin.h", "base/x.h", "text/x.h"],
    }
    write(tmp_path, files)
    assert wrong_includes(tmp_path) == [f"{name}: {headers[-1]}" for name, headers in files.items()]


def test_cycles_are_found(tmp_path):
    write(tmp_path, {"src/ops/a.h": ["ops/inner/b.h"], "src/ops/inner/b.h": ["ops/c.h"], "src/ops/c.h": []})
    assert find_cycle(tmp_path, Path) is None
    assert find_cycle(tmp_path, folder_of) == ["src/ops", "src/ops/inner"]
    write(tmp_path, {"src/ops/c.h": ["ops/a.h"]})
    assert find_cycle(tmp_path, Path) == ["src/ops/a.h", "src/ops/c.h", "src/ops/inner/b.h"]


def test_the_umbrella_header_lists_every_public_header():
    listed = re.findall(r'#include "pippin/(.+)"', (ROOT / "include" / "pippin.h").read_text())
    assert sorted(listed) == sorted(path.name for path in (ROOT / "include" / "pippin").iterdir())
