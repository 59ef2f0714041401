"""Words the results as Markdown, between two markers of a page."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import chart
import roofline
import targets
from processes import BenchError
from results import Machines, Record, Results, write_text
from shapes import SHAPES
from speed_cases import SPEED_CASES
from tokenizer_case import VOCABULARIES

BEGIN, END = "<!-- Written by `make bench` from here. -->", "<!-- Written by `make bench` up to here. -->"
VARIANTS = {"checkpoint": "from the checkpoint", "coremltools": "from coremltools"}
PHASES = {"prefill": "Prefill", "block": "8 rows", "decode": "Decoding"}


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in [head, *rows]]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]]) if lines[1:] else "Not measured."


def limit_rows(latest: Record) -> Iterator[list[str]]:
    for kind, name in {"read": "Reading, GB/s", "int8": "int8, GOP/s", "fp32": "fp32, GFLOP/s"}.items():
        yield [name, f"{latest.limits[kind] / 1e9:,.1f}"]


def speed_cell(results: Results, case: str, contender: str, phase: str) -> str:
    rate = results[case].median(contender, phase)
    if rate is None:
        return ""
    shares = {kind: share.median for kind, share in roofline.shares(results, case, contender, phase).items()}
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
    for title, contender, figure in [
        ("without a weight cache, seconds of the whole process", "uncached", "seconds"),
        ("a first start, seconds to the first token", "cold", "token_seconds"),
        ("a first start, seconds until its file is written", "cold", "seconds"),
    ]:
        if seconds := targets.median(results, "first-token", contender, figure):
            yield [f"Dolphin 3B, {title}", f"{seconds:.2f}", ""]


def target_table(results: Results) -> str:
    verdicts = targets.verdicts(results)
    rows = [[v.subject, v.wanted, v.measured, "yes" if v.met else "**no**"] for v in verdicts if v.met is not None]
    missing = dict.fromkeys(each.subject for each in verdicts if each.met is None)
    return table(["What", "Target", "Measured", "Met"], rows) + f"\n\nNot measured: {'; '.join(missing)}." * bool(
        missing
    )


def sections(machine: str, results: Results) -> Iterator[str]:
    dates = sorted({record.date[:10] for record in results.values()})
    latest = max(results.values(), key=lambda record: record.date)
    when = f"on {dates[0]}" if len(dates) == 1 else f"from {dates[0]} to {dates[-1]}"
    peers = ", or ".join(sorted({record.peer for record in results.values()} - {""}))
    yield from [f"### {machine}", f"Measured {when}." + f" llama.cpp is {peers}." * bool(peers), target_table(results)]
    if rows := list(speed_rows(results)):
        yield from ["#### Tokens per second", "In brackets is the share of the nearer limit."]
        yield table(["Model", "Engine", *PHASES.values(), "Rounds"], rows)
    if rows := list(cost_rows(results)):
        yield from ["#### Loading, converting and tokenizing", table(["What", "pippin", "Peer"], rows)]
    yield from ["#### The machine's limits", "As measured around the latest case. Each case is held against its own."]
    yield table(["Limit", "Measured"], limit_rows(latest))
    for name in sorted(results):
        if results[name].text:
            yield from [f"#### {name.capitalize()}", results[name].text.strip()]


def write(page: Path, machines: Machines) -> None:
    """Keeps the rest of the page, and puts the first machine's chart beside it."""
    old = page.read_text(encoding="utf-8") if page.exists() else f"{BEGIN}\n{END}\n"
    before, _, rest = old.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise BenchError(f"{page} lacks the lines {BEGIN} and {END}")
    parts = [part for machine, results in machines.items() for part in sections(machine, results)]
    picture, path = chart.draw(next(iter(machines.values()))), page.with_suffix(".svg")
    if picture:
        write_text(path, picture)
        parts.insert(0, f"![Bars of pippin's speed as a multiple of llama.cpp's, as in the first table]({path.name})")
    write_text(page, "\n\n".join([before + BEGIN, *parts, END + after]))
