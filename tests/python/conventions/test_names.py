"""Only src/conventions/ names a convention, its manifest or its ports."""

import re

import pytest

from support import ROOT

pytestmark = pytest.mark.quick

HOME = ROOT / "src" / "conventions"
HOMONYMS = {"bert.c": {"position_ids"}, "bundle.c": {"manifest.json"}, "http.c": {"Cache"}, "widen.h": {"new_"}}
TAKES_A_PORT = r"pippin_(?:features_find|build_input|build_output|build_state|packed_set_input)\([^;\"]*"


def code(path):
    return re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL)


def spelled_names():
    text = "".join(code(path) for path in HOME.glob("*.[ch]"))
    return set(re.findall(r'(?:\.name =|\.alias =|\] =|#define \w+) "([\w.]+)"', text))


def misplaced(text, names):
    """A plain word such as "mask" has other uses, so it counts only where a port's name is expected."""
    literals = " ".join(re.findall(r'"(?:\\.|[^"\\\n])*"', text))
    found = re.findall(r"pippin_\w+_convention\b|(?i:anemll)|conventions/table\.h", text)
    for name in sorted(names):
        if re.fullmatch("[a-z]+", name):
            found += [name] * bool(re.search(f'{TAKES_A_PORT}"{name}"', text))
        else:
            found += re.findall(rf"\b{re.escape(name)}\b", literals)
    return found


def test_no_other_file_spells_them():
    names = spelled_names()
    found = {}
    for folder in ["src", "cli", "server"]:
        for path in (ROOT / folder).rglob("*.[ch]"):
            # A drafter's bundle has an interface of its own, whose rotation tables are also "cos" and "sin".
            own = {"cos", "sin"} if "drafter" in str(path.relative_to(ROOT)) else set()
            own |= HOMONYMS.get(path.name, set())
            if HOME not in path.parents and (wrong := misplaced(code(path), names - own)):
                found[str(path.relative_to(ROOT))] = wrong
    assert found == {}


@pytest.mark.parametrize(
    "text",
    [
        'name = "inputIds";',
        'puts("give causal_mask");',
        'has(folder, "meta.yaml");',
        'set("lag_keep");',
        'pippin_features_find(&function->outputs, "logits");',
        "ports = pippin_hybrid_convention.ports;",
    ],
)
def test_a_misplaced_name_is_found(text):
    assert len(misplaced(text, spelled_names())) == 1
