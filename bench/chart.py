"""One SVG chart: pippin's speed as a multiple of llama.cpp's."""

import math
from html import escape

from results import Results
from targets import RACES, median, ratio

WIDTH, LEFT, PLOT, TOP, ROW, BAR = 820, 250, 410, 92, 28, 16
INK, FAINT, GRID, FILL = "#1f2328", "#656d76", "#d8dee4", "#2f855a"


def text(x: float, y: float, content: str, colour: str = INK, anchor: str = "start", more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="{colour}" text-anchor="{anchor}"{more}>{escape(content)}</text>'


def upright(x: float, top: float, bottom: float, colour: str) -> str:
    return f'<path d="M{x:.1f} {top}V{bottom}" stroke="{colour}"/>'


def draw(results: Results) -> str | None:
    """None when no comparison has been measured."""
    rows = []
    for race in RACES:
        ours, theirs = (median(results, race.case, contender, race.phase) for contender in race.contenders())
        if paired := ratio(results, race.case, race.phase, *race.contenders()):
            rows.append((race.title, paired.median, ours, theirs))
            machine = results[race.case].machine
    if not rows:
        return None
    most = math.ceil(1.12 * max(1, *(row[1] for row in rows)))  # With room for a bar's label.
    unit, bottom, title = PLOT / most, TOP + ROW * len(rows), "pippin's speed as a multiple of llama.cpp's"
    columns = WIDTH - 100, WIDTH - 24
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 60}" '
        f'viewBox="0 0 {WIDTH} {bottom + 60}" font-family="Helvetica, Arial, sans-serif" font-size="13" role="img">',
        f"<title>{title}</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        text(24, 32, title, more=' font-size="17" font-weight="bold"'),
        text(24, 53, machine, FAINT),
        text(
            24, bottom + 45, "Weights have 4 bits unless named. Only SmolLM2-360M's and 135M's are not random.", FAINT
        ),
        text(columns[1], TOP - 23, "tokens per second", FAINT, "end"),
        text(columns[0], TOP - 6, "pippin", FAINT, "end"),
        text(columns[1], TOP - 6, "llama.cpp", FAINT, "end"),
        text(LEFT + unit, TOP - 6, "llama.cpp", FAINT, "middle"),
    ]
    for tick in range(0, most + 1, math.ceil(most / 8)):
        parts.append(upright(LEFT + tick * unit, TOP, bottom, GRID))
        parts.append(text(LEFT + tick * unit, bottom + 18, f"{tick}×", FAINT, "middle"))
    for index, (name, times, ours, theirs) in enumerate(rows):
        top, length = TOP + ROW * index + (ROW - BAR) / 2, unit * times
        baseline = top + BAR - 3
        parts += [
            text(LEFT - 10, baseline, name, anchor="end"),
            f'<rect x="{LEFT}" y="{top:.0f}" width="{length:.1f}" height="{BAR}" fill="{FILL}"/>',
            text(LEFT + max(length, unit) + 6, baseline, f"{times:.2f}×", more=' font-weight="bold"'),
            text(columns[0], baseline, f"{ours:,.1f}", anchor="end"),
            text(columns[1], baseline, f"{theirs:,.1f}", FAINT, "end"),
        ]
    return "\n".join([*parts, upright(LEFT + unit, TOP, bottom, INK), "</svg>\n"])
