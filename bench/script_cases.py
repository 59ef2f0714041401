"""The benchmarks that are programs of their own. Their reports go into the page as they are."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from processes import BenchError, run
from report import table
from results import Record
from setting import Setting


def cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(cell, value))
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return "" if value is None else str(value)


def figures(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of nested objects, each named by the keys on the way."""
    if not isinstance(value, dict):
        yield name, value
        return
    for key, member in value.items():
        yield from figures(member, f"{name}: " * bool(name) + key.replace("_", " "))


def markdown(report: dict[str, Any]) -> str:
    """A list of the single figures, then a table for each list of objects."""
    singles, tables = [], []
    for name, value in figures(report):
        if isinstance(value, list) and value and isinstance(value[0], dict):
            rows = [dict(figures(row)) for row in value]
            columns = list(dict.fromkeys(column for row in rows for column in row))
            head = [column.capitalize() for column in columns]
            tables.append(table(head, ([cell(row.get(column)) for column in columns] for row in rows)))
        else:
            singles.append(f"- {name.capitalize()}: {cell(value)}.")
    return "\n\n".join(["\n".join(singles)] * bool(singles) + tables)


def run_script(setting: Setting, name: str, *arguments: object, variables: dict[str, str] | None = None) -> str:
    common = ["--pippin", setting.pippin, "--threads", setting.threads]
    return run(sys.executable, Path(__file__).with_name(name), *common, *arguments, variables=variables).output


def decisions(setting: Setting, record: Record) -> None:
    requests = ["--requests", setting.requests] if setting.requests else []
    options = ["--samples", len(setting.rounds(6)), "--json", *["--tiny"] * setting.trial]
    report = json.loads(run_script(setting, "decisions.py", "--cache", setting.files.cache, *requests, *options))
    record.text, errors = report["text"], []
    for name, workload in report["workloads"].items():
        record.samples.setdefault("peer", {})[name] = workload["pytorch_seconds"]
        record.samples.setdefault("pippin", {})[name] = workload["pippin"]["package"]["seconds"]
        errors.append(workload["pippin"]["package"]["max_probability_difference"])
    record.add("pippin", "error", max(errors))


def networks(setting: Setting, record: Record) -> None:
    options = ["--cache", setting.files.cache, *["--only", "resnet18"] * setting.trial]
    record.text = run_script(setting, "networks.py", *options)


def embeddings(setting: Setting, record: Record) -> None:
    options = ["--rounds", len(setting.rounds(3)), "--json", *["--count", 64] * setting.trial]
    record.text = markdown(json.loads(run_script(setting, "embeddings.py", *options)))


def fit(setting: Setting, record: Record) -> None:
    report = json.loads(run_script(setting, "fit.py", "--json", *["--count", 200] * setting.trial))
    record.text = markdown(report)


def tools(setting: Setting, record: Record) -> None:
    trial = ["--model", setting.files.package(setting.model("smol360"), "int4"), "--first", 2] if setting.trial else []
    record.text = run_script(setting, "tool_calls.py", *trial)


def speculation(setting: Setting, record: Record, *options: str) -> None:
    common = ["--cache", setting.files.cache, "--json", *["--tiny"] * setting.trial]
    record.text = markdown(json.loads(run_script(setting, "speculation.py", *common, *options)))


def speculation_at_full_size(setting: Setting, record: Record) -> None:
    speculation(setting, record, "--full-size")


def server(setting: Setting, record: Record) -> None:
    options: list[object] = ["--cache", setting.files.cache, "--rounds", len(setting.rounds(3)), "--json"]
    if setting.trial:
        options += ["--model", setting.files.package(setting.model("smol360"), "int4"), "--new-tokens", 4]
    if program := setting.peer.find("llama-server"):
        options += ["--gguf", setting.files.gguf(setting.model("smol360"), "q4_0"), "--llama-bin", program.parent]
        record.peer = setting.peer.name
    report = json.loads(run_script(setting, "server.py", *options, variables=setting.peer.variables()))
    record.samples = {"pippin": {"eight_over_block": report["eight_decoding_over_block"]}}
    if not report["eight_get_what_they_get_alone"] or not report["cached_turn_has_the_cold_text"]:
        raise BenchError("the server's answers depend on its load or its cache")
    summary = (
        f"SmolLM2-360M in INT4 answers prompts of {report['prompt_tokens']} tokens with {report['new_tokens']} more, "
        f"in {report['rounds']} rounds. Eight clients get {cell(report['throughput_of_eight_over_one'])} times the\n"
        "throughput of one. Each gets the answer that it gets alone, and a cached turn has the text of a cold one."
        + " llama-server was skipped, since it had not been built."
        * (not program)
    )
    record.text = f"{summary}\n\n{markdown({name: report[name] for name in ['clients', 'turns']})}"
