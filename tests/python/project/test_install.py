"""`cmake --install`, and what a user then does with the result."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from support import ROOT

pytestmark = [pytest.mark.quick, pytest.mark.skipif(sys.platform != "linux", reason="uses the tools of ELF")]

TINY = ROOT / "tests/data/tiny.mlpackage"
PROGRAM = """#include <pippin.h>
#include <stdio.h>
int main(int argc, char **argv) {
    pippin_model *model;
    if (argc < 2 || pippin_model_open(argv[1], NULL, &model, NULL) || pippin_model_prepare(model, NULL)) return 1;
    printf("pippin %s\\n", pippin_version());
    pippin_model_close(model);
}
"""


def run(*command, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    result = subprocess.run(command, env=environment, text=True, capture_output=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def find(prefix, name):
    (found,) = prefix.rglob(name)
    return found


@pytest.fixture(scope="module")
def prefix(build_dir, tmp_path_factory):
    """Moved after installing, so nothing in it may name its first place."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", build_dir, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def helps(prefix):
    """{command: its options}"""
    commands = re.findall(r"^  ([a-z]+) ", run(prefix / "bin/pippin", "--help"), re.M)
    assert len(commands) >= 10
    return {name: re.findall(r"^  (--[\w-]+)", run(prefix / "bin/pippin", name, "--help"), re.M) for name in commands}


def test_exactly_the_public_functions_are_exported(prefix):
    headers = "".join(path.read_text() for path in (prefix / "include/pippin").glob("*.h"))
    declared = set(re.findall(r"^PIPPIN_API [^(]*\b(pippin_\w+)\(", headers, re.M))
    library = find(prefix, "libpippin.so")
    assert {line.split()[-1] for line in run("nm", "-D", "--defined-only", library).splitlines()} == declared
    assert "soname: [libpippin.so.0]" in run("readelf", "-d", library, LC_ALL="C")


def test_the_static_library_defines_only_our_names(prefix):
    lines = run("nm", "-g", "--defined-only", find(prefix, "libpippin.a")).splitlines()
    names = [line.split()[2] for line in lines if len(line.split()) == 3]
    assert names and [name for name in names if not name.startswith("pippin_")] == []


@pytest.mark.parametrize("static", [False, True])
def test_a_program_builds_through_pkg_config(prefix, pippin, tmp_path, static):
    (tmp_path / "main.c").write_text(PROGRAM)
    options = ["--static"] * static
    flags = run("pkg-config", "--cflags", "--libs", *options, "pippin", PKG_CONFIG_PATH=find(prefix, "pkgconfig"))
    flags = flags.replace("-lpippin", "-l:libpippin.a") if static else flags
    run("cc", "-std=c99", "-pedantic", "-Werror", tmp_path / "main.c", "-o", tmp_path / "main", *shlex.split(flags))
    libraries = "" if static else find(prefix, "libpippin.so").parent
    assert run(tmp_path / "main", TINY, LD_LIBRARY_PATH=libraries) == pippin("--version").stdout


def test_a_program_builds_through_cmake(prefix, pippin, tmp_path):
    (tmp_path / "main.c").write_text(PROGRAM)
    lines = ["cmake_minimum_required(VERSION 3.20)", "project(user C)", "find_package(pippin 0.1 REQUIRED)"]
    for target in ("pippin", "static"):
        lines += [f"add_executable(with_{target} main.c)", f"target_link_libraries(with_{target} pippin::{target})"]
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    for target in ("pippin", "static"):
        assert run(tmp_path / "build" / f"with_{target}", TINY) == pippin("--version").stdout


def test_clang_imports_the_module(prefix, tmp_path):
    if not shutil.which("clang"):
        pytest.skip("needs clang")
    (tmp_path / "main.m").write_text("@import Pippin;\nconst char *version(void) { return pippin_version(); }\n")
    modules = ["-fmodules", f"-fmodules-cache-path={tmp_path}", f"-fmodule-map-file={find(prefix, '*.modulemap')}"]
    run("clang", "-fsyntax-only", "-Werror", *modules, f"-I{prefix}/include", tmp_path / "main.m")


def test_the_manual_and_completions_have_every_option(prefix, helps):
    manual = find(prefix, "pippin.1").read_text().replace("\\-", "-")
    zsh, fish = find(prefix, "_pippin").read_text(), find(prefix, "pippin.fish").read_text()
    for command, options in helps.items():
        section = manual.split(f'.SS "pippin {command} ')[1].split("\n.S")[0]
        assert re.findall(r'^\.B "\\&(--[\w-]+)', section, re.M) == options
        assert re.findall(r"'\*(--[\w-]+)", zsh.split(f"\n{command}) ")[1].split(";;\n")[0]) == options
        assert re.findall(rf"from {command}' -l ([\w-]+)", fish) == [option[2:] for option in options]


def test_bash_completes(prefix, helps):
    def complete(*words):
        script = 'source "$0"; COMP_WORDS=(pippin "$@") COMP_CWORD=$#; _pippin; echo "${COMPREPLY[@]}"'
        return run("bash", "-c", script, prefix / "share/bash-completion/completions/pippin", *words).split()

    assert complete("con") == ["convert"]
    assert complete("help", "va") == ["validate"]
    assert complete("run", "model", "--math", "f") == ["fast", "fp16"]
    assert complete("run", "--math", "=", "e") == ["exact"]
    assert complete("run", "--math", "=") == ["fast", "exact", "fp16"]
    assert complete("run", "mod") == []
    for command, options in helps.items():
        assert complete(command, "--") == options
