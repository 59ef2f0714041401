"""The ctypes declarations, beside what the compiler makes of the headers."""

import ctypes
import os
import re
import subprocess

import pytest

from pippin import _library, _structs, arrays, errors, release
from support import ROOT

pytestmark = pytest.mark.quick

HEADERS = re.sub(r"/\*.*?\*/", "", "".join(p.read_text() for p in (ROOT / "include/pippin").glob("*.h")), flags=re.S)
STRUCTS = [each for each in vars(_structs).values() if hasattr(each, "c_name")]
IS_FLOAT = "_Generic({}, float: 1, double: 1, default: 0)"


def assert_in_c(claims):
    lines = [f'_Static_assert({claim}, "{claim}");' for claim in claims]
    command = [os.environ.get("CC", "cc"), "-std=c11", "-fsyntax-only", f"-I{ROOT}/include", "-xc", "-"]
    result = subprocess.run(command, input="\n".join(["#include <pippin.h>", *lines]), text=True, capture_output=True)
    assert result.returncode == 0, result.stderr


def test_structs_have_the_compilers_layout():
    claims = []
    for struct in STRUCTS:
        claims.append(f"sizeof({struct.c_name}) == {ctypes.sizeof(struct)}")
        for name, kind in struct._fields_:
            member = f"(({struct.c_name} *)0)->{name}"
            claims.append(f"offsetof({struct.c_name}, {name}) == {getattr(struct, name).offset}")
            claims.append(f"sizeof({member}) == {ctypes.sizeof(kind)}")
            claims.append(f"{IS_FLOAT.format(member)} == {int(kind in (ctypes.c_float, ctypes.c_double))}")
    assert len(claims) > 300
    assert_in_c(claims)


@pytest.mark.parametrize("struct", STRUCTS, ids=lambda struct: struct.c_name)
def test_no_field_hides_in_padding(struct):
    body = re.search(rf"typedef struct \{{([^}}]*)\}} {struct.c_name};", HEADERS)[1]
    assert re.findall(r"(\w+)(?:\[\w+\])?[,;]", body) == [name for name, _ in struct._fields_]


def test_names_are_in_the_order_of_their_enums():
    lists = {
        "MATH": _library.MATHS,
        "QUANTIZE": _library.QUANTIZATIONS,
        "ELEMENT": arrays.ELEMENTS,
        "FORM": arrays.FORMS,
        "FEATURE": arrays.KINDS,
        "STAGE": release._STAGES,
    }
    assert_in_c(f"PIPPIN_{enum}_{str(name).upper()} == {i}" for enum in lists for i, name in enumerate(lists[enum]))
    for enum, names in lists.items():
        assert len(set(re.findall(rf"\bPIPPIN_{enum}_\w+", HEADERS))) == len(names), enum
    assert set(map(int, re.findall(r"PIPPIN_ERR_\w+ = (\d+)", HEADERS))) == set(errors.BY_STATUS)


def test_functions_have_the_declared_parameters():
    def kind_of(declaration):
        return "pointer" if "*" in declaration else "size" if "size_t" in declaration else "other"

    def kind(ctype):
        is_pointer = ctype in (ctypes.c_void_p, ctypes.c_char_p) or hasattr(ctype, "contents")
        return "pointer" if is_pointer else "size" if ctype is ctypes.c_size_t else "other"

    for name in _library.FALLIBLE | _library.INFALLIBLE:
        result, parameters = re.search(rf"PIPPIN_API ([\w *]+)\bpippin_{name}\(([^)]*)\)", HEADERS).groups()
        declared = [result, *([] if parameters == "void" else parameters.split(","))]
        function = getattr(_library.library(), f"pippin_{name}")
        assert list(map(kind_of, declared)) == list(map(kind, [function.restype, *function.argtypes])), name
        assert ("pippin_status" in result) == (name in _library.FALLIBLE)
