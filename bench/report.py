"""Words the results as Markdown, between two markers of a page."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import chart
import roofline
import targets
from llama_cpp import REQUIREMENT
from processes import BenchError
from results import Record, Results, write_text
from shapes import SHAPES
from speed_cases import SPEED_CASES
from tokenizer_case import VOCABULARIES

BEGIN, END = "<!-- Written by `make bench` from here. -->", "<!-- Written by `make bench` up to here. -->"
VARIANTS = {"checkpoint": "from the checkpoint", "coremltools": "from coremltools"}
PHASES = {"prefill": "Prefill", "block": "8 rows", "decode": "Decoding"}


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in [head, *rows]]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]]) if lines[1:] else "Not measured."


def limit_rows(results: Results, latest: Record) -> Iterator[list[str]]:
    taken = roofline.limits(results, latest)
    for kind, name in {"read": "Reading, GB/s", "int8": "int8, GOP/s", "fp32": "fp32, GFLOP/s"}.items():
        yield [name, f"{latest.limits[kind] / 1e9:,.1f}", f"{taken[kind] / 1e9:,.1f}"]


def speed_cell(results: Results, case: str, contender: str, phase: str) -> str:
    rate = results[case].median(contender, phase)
    if rate is None:
        return ""
    shares = roofline.shares(results, case, contender, phase)
    kind = max(shares, key=shares.__getitem__)
    flash = f", `-fa {results[case].settings['flash'][phase]}`" if contender == SPEED_CASES[case].theirs else ""
    return f"{rate:,.1f} ({shares[kind]:.0%} {kind}{flash})"


def speed_rows(results: Results) -> Iterator[list[str]]:
    for case in (name for name in SPEED_CASES if name in results):
        settings = results[case].settings
        model = SHAPES[settings["model"]].title + (f", depth {settings['depth']:,}" if settings["depth"] else "")
        for contender, figures in results[case].samples.items():
            weights, _, variant = contender.partition(" ")
            name = f"llama.cpp {weights.upper()}" if contender == SPEED_CASES[case].theirs else f"pippin {weights}"
            cells = [speed_cell(results, case, contender, phase) for phase in PHASES]
            rounds = str(max(map(len, figures.values())))
            yield [model, f"{name}, {VARIANTS[variant]}" if variant else name, *cells, rounds]


def cost_rows(results: Results) -> Iterator[list[str]]:
    figures = [
        ("Dolphin 3B, seconds to open the package", "first-token", "load_seconds", 1.0, ""),
        ("Dolphin 3B, seconds to the first token", "first-token", "seconds", 1.0, "llama.cpp"),
        ("Dolphin 3B, seconds to convert", "convert", "seconds", 1.0, "`llama-quantize`"),
        ("SmolLM2-135M, seconds to convert", "export", "seconds", 1.0, "coremltools"),
        *((f"Tokenizer, {name}, MB/s", "tokenizer", name, 1e6, "`tokenizers`") for name in VOCABULARIES),
    ]
    for title, case, figure, unit, peer in figures:
        ours, theirs = (targets.median(results, case, contender, figure) for contender in ["pippin", "peer"])
        if ours:
            yield [title, f"{ours / unit:.2f}", f"{theirs / unit:.2f} ({peer})" if theirs else ""]


def target_table(results: Results) -> str:
    words = {True: "yes", False: "**no**", None: "not measured"}
    rows = [[each.subject, each.wanted, each.measured, words[each.met]] for each in targets.verdicts(results)]
    return table(["What", "Target", "Measured", "Met"], rows)


def sections(results: Results, chart_name: str | None) -> Iterator[str]:
    dates = sorted({record.date[:10] for record in results.values()})
    latest = max(results.values(), key=lambda record: record.date)
    when = f"on {dates[0]}" if len(dates) == 1 else f"from {dates[0]} to {dates[-1]}"
    yield f"Measured {when}: {latest.machine}. llama.cpp is `{REQUIREMENT}`, compiled on that machine."
    if chart_name:
        yield f"![Bars of pippin's speed as a multiple of llama.cpp's; the tables give the same figures]({chart_name})"
    yield from ["### Targets", target_table(results)]
    yield from ["### Tokens per second", "In brackets is the share of the nearer limit."]
    yield table(["Model", "Engine", *PHASES.values(), "Rounds"], speed_rows(results))
    yield from ["### Loading, converting and tokenizing", table(["What", "pippin", "Peer"], cost_rows(results))]
    yield from ["### The machine's limits", "As measured around the latest case. Each case is held against its own."]
    yield table(["Limit", "Measured", "Taken as"], limit_rows(results, latest))
    for name in sorted(results):
        if results[name].text:
            yield from [f"### {name.capitalize()}", results[name].text.strip()]


def write(page: Path, results: Results) -> None:
    """Keeps the rest of the page, and puts the chart beside it."""
    old = page.read_text(encoding="utf-8") if page.exists() else f"{BEGIN}\n{END}\n"
    before, _, rest = old.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise BenchError(f"{page} lacks the lines {BEGIN} and {END}")
    picture, path = chart.draw(results), page.with_suffix(".svg")
    if picture:
        write_text(path, picture)
    write_text(page, "\n\n".join([before + BEGIN, *sections(results, path.name if picture else None), END + after]))
