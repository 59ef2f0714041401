"""What a release's manual promised: the C ABI, the flags, the JSON fields that it names, and stored files.

    PYTHONPATH=tests python -m support.released

records today's in tests/data/released/. It refuses when something that is recorded there has gone or changed.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from support import ROOT, serving, small_checkpoints
from support.programs import Program

FOLDER = ROOT / "tests/data/released"
MODEL, HYBRID, DECISION, BUNDLE = (FOLDER / name for name in ["model", "hybrid", "decision", "drafter/bundle"])
CC = [os.environ.get("CC", "cc"), "-std=gnu11", f"-I{ROOT / 'include'}"]
GREEDY = ["--temperature", 0, "--max-new-tokens", 8, "--threads", 1, "--math", "exact"]
# The library allocates these, so they may grow, as may any struct that starts with its size.
LIBRARY_OWNED = {"pippin_prompt", "pippin_progress", "pippin_model_info", "pippin_feature_info", "pippin_ndarrays"}
# The keys under these are data, not fields.
MAPS = {"ops_before", "ops_after", "metadata", "files", "formats", "answers", "probabilities", "legend", "artifacts"}

ABI_HEAD = """\
// clang-format off
/* Written by tests/support/released.py. It compiles for as long as the headers keep what they have promised. */
#include <pippin.h>

#define SAME_TYPE(a, b) __builtin_types_compatible_p(__typeof__(a), __typeof__(b))
#define SAME_FIELD(s, t, f) (offsetof(s, f) == offsetof(t, f) && SAME_TYPE(((s *)0)->f, ((t *)0)->f))
#define FIELD(s, f) _Static_assert(SAME_FIELD(s, old_##s, f), #f);
#define SIZE(s) _Static_assert(sizeof(s) == sizeof(old_##s), #s);
#define SAME(name) _Static_assert(SAME_TYPE(name, old_##name), #name);
#define VALUE(claim) _Static_assert(claim, #claim);
"""


def declarations():
    """Those of the public headers, a line each."""
    command = [*CC, "-E", ROOT / "include/pippin.h"]
    parts = re.split(r'^# \d+ "(.*)".*$', subprocess.check_output(command, text=True), flags=re.MULTILINE)
    text = ""
    for file, part in zip(parts[1::2], parts[2::2], strict=True):
        ours = file.startswith(str(ROOT / "include"))
        text += part if ours else ""
    text = " ".join(re.sub(r"__attribute__\(\(.*?\)\)\)", "", text).split()).replace("_Bool", "bool")
    return [found.strip() for found in re.findall(r"((?:[^;{]|\{[^}]*\})+);", text)]


def enumerator_values(names, scratch):
    lines = "".join(f'printf("%lld\\n", (long long){name});' for name in names)
    (scratch / "values.c").write_text(f"#include <stdio.h>\n#include <pippin.h>\nint main(void) {{{lines}}}")
    subprocess.run([*CC, scratch / "values.c", "-o", scratch / "values"], check=True)
    return subprocess.check_output(scratch / "values", text=True).split()


def abi(scratch):
    lines, enumerators = [], []
    for text in declarations():
        if found := re.search(r"enum \{(.*)\}", text):
            enumerators += re.findall(r"(?:^|,) (\w+)", found[1])
        elif found := re.fullmatch(r"typedef struct \{(.*)\} (\w+)", text):
            body, name = found.groups()
            lines.append(f"typedef struct {{{body}}} old_{name};")
            fields = [a or b for a, b in re.findall(r"\(\*(\w+)\)\([^)]*\);|(\w+)(?:\[\w+\])?[,;]", body)]
            lines += [f"FIELD({name}, {field})" for field in fields]
            lines += [] if fields[0] == "size" or name in LIBRARY_OWNED else [f"SIZE({name})"]
        else:  # A function, a function's type or an opaque type.
            name = re.search(r"(\w+)(\(|$)", text)
            lines.append(f"{text[: name.start()]}old_{text[name.start() :]}; SAME({name[1]})")
    for name, value in zip(enumerators, enumerator_values(enumerators, scratch), strict=True):
        lines.append(f"VALUE({name} {'>=' if '_MAX_' in name else '=='} {value})")
    return ABI_HEAD + "\n".join(lines) + "\n"


def abi_faults(include=ROOT / "include"):
    """The compiler's complaints, if any."""
    command = [*CC[:-1], f"-I{include}", "-fsyntax-only", FOLDER / "abi.h"]
    result = subprocess.run(command, capture_output=True, text=True)
    return result.stderr if result.returncode else ""


def flags(pippin):
    """Each command, each of its options, whether that takes a value, and each word that the value may be."""
    found = set()
    for command in re.findall(r"^  (\w+)  ", pippin("--help").stdout, re.MULTILINE):
        found.add(command)
        for option, value in re.findall(r"^  (--[\w-]+)(?: (\S+))?", pippin(command, "--help").stdout, re.MULTILINE):
            found.add(f"{command} {option}{' VALUE' if value else ''}")
            found |= {f"{command} {option} {word}" for word in value.split("|") if word.islower()}
    return found


def field_paths(value, path):
    if isinstance(value, dict):
        for key, member in value.items():
            yield from field_paths(member, f"{path}.{'*' if path.split('.')[-1] in MAPS else key}")
    elif isinstance(value, list):
        yield f"{path} list"
        for item in value:
            yield from field_paths(item, f"{path}[]")
    elif value is None:
        yield f"{path} present"
    else:
        yield f"{path} present"
        yield f"{path} {'string' if isinstance(value, str) else 'bool' if isinstance(value, bool) else 'number'}"


def fields(pippin, scratch):
    """The path and the type of every field in a sample of each kind of output."""
    one = ["--threads", 1]
    source, decider = small_checkpoints.language_model(scratch / "a"), small_checkpoints.decision_model(scratch / "b")
    package, request = scratch / "out/m.mlpackage", {"state": "x", "questions": serving.QUESTIONS}
    (scratch / "request.json").write_text(json.dumps(request))
    samples = {
        "run": pippin.json("run", MODEL, "x", *GREEDY, "--draft", BUNDLE),
        "tokenize": pippin.json("tokenize", MODEL, input="x"),
        "inspect": pippin.json("inspect", MODEL),
        "inspect-bundle": pippin.json("inspect", BUNDLE),
        "convert": pippin.json("convert", source, "--output", package, "--quantize", "fp16", *one),
        "inventory": json.loads((package.parent / "coreml_artifacts.json").read_text()),
        "validate": pippin.json("validate", package, "--against", source, "--tokens", 8, "--skip", "compile", *one),
        "bench": pippin.json("bench", MODEL, "--prompt-tokens", 8, "--new-tokens", 2, "--repeats", 1, *one),
        "decide": pippin.json("decide", decider, scratch / "request.json", *one),
        "eval": pippin.json("eval", decider, scratch / "request.json", "--against", decider, *one),
    }
    chat = {"messages": serving.user("x"), "max_tokens": 2, "temperature": 0, "logprobs": True, "top_logprobs": 1}
    with serving.Server(pippin, MODEL) as server:
        samples |= {
            "server-chat": server.json(serving.CHAT, chat),
            "server-completion": server.json(serving.COMPLETE, {"prompt": "x", "max_tokens": 2, "temperature": 0}),
        }
    return {path for name, sample in samples.items() for path in field_paths(sample, name)}


def predictions(pippin, scratch):
    """By stored package and output: its shape, and evenly spaced elements, for fixed inputs."""
    found = {}
    for package in sorted(FOLDER.rglob("*.mlpackage")):
        inputs = {}
        for feature in pippin.json("inspect", package)["functions"][0]["inputs"]:
            wave = np.sin(np.arange(1, 1 + np.prod(feature["shape"]))).reshape(feature["shape"])
            inputs[feature["name"]] = (wave > 0).astype(np.int32) if "int" in feature["dtype"] else np.float32(wave)
        save_file(inputs, scratch / "in")
        pippin("predict", package, "--input", scratch / "in", "--output", scratch / "result", "--math", "exact")
        for name, array in load_file(scratch / "result").items():
            sample = array.flat[np.linspace(0, array.size - 1, 12, dtype=int)]
            found[f"{package.relative_to(FOLDER)} {name}"] = [*array.shape, *(round(float(x), 5) for x in sample)]
    return found


def answer(pippin, *options, model=MODEL):
    return pippin.json("run", model, "the thin thing", *GREEDY, *options)


def probability_of_yes(pippin):
    request = json.dumps({"state": "x", "questions": {"urgent": serving.QUESTIONS["urgent"]}})
    return pippin.json("decide", DECISION, "--math", "exact", input=request)["answers"]["urgent"]["noul"]


def documented(paths):
    """Those of the fields whose every key is in the manual, which includes the public headers and the OpenAPI file."""
    pages = [ROOT / "README.md", ROOT / "server/web/openapi.json", *ROOT.glob("docs/**/*.md")]
    words = {word for page in [*pages, *ROOT.glob("include/**/*.h")] for word in re.findall(r"\w+", page.read_text())}
    return {path for path in paths if set(re.findall(r"\w+", path.split()[0].partition(".")[2])) <= words}


def lost(name, lines):
    """The lines of a record that are not among `lines`."""
    path = FOLDER / name
    return sorted(set(path.read_text().splitlines()) - lines) if path.exists() else []


def record(pippin, scratch):
    lists = {"flags.txt": flags(pippin), "fields.txt": documented(fields(pippin, scratch))}
    broken = [line for name, lines in lists.items() for line in lost(name, lines)]
    if (FOLDER / "abi.h").exists() and (faults := abi_faults()):
        broken.append(faults)
    if broken:
        sys.exit("These were released, and are gone or changed:\n" + "\n".join(broken))
    (FOLDER / "abi.h").write_text(abi(scratch))
    for name, lines in lists.items():
        (FOLDER / name).write_text("".join(f"{line}\n" for line in sorted(lines)))
    path = FOLDER / "outputs.json"  # What is there stays: only newly stored packages get their outputs recorded.
    outputs = predictions(pippin, scratch) | {"tokens": answer(pippin)["tokens"]}
    outputs |= {"hybrid tokens": answer(pippin, model=HYBRID)["tokens"], "yes": probability_of_yes(pippin)}
    outputs |= json.loads(path.read_text()) if path.exists() else {}
    path.write_text("{\n" + ",\n".join(f'"{name}": {value}' for name, value in outputs.items()) + "\n}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        record(Program(Path(os.environ.get("PIPPIN_BUILD", ROOT / "build")) / "pippin"), Path(temporary))
