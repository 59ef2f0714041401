"""What each size of SmolLM2 loses, beside llama.cpp's quantisations with an importance matrix.

A GGUF file is decoded and measured as a package of floats, so both sides meet the same tokens and arithmetic.
"""

import argparse
import json
import math
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path

from chart import FAINT, FILL, GRID, text
from llama_cpp import LlamaCpp
from model_files import DEFAULT_CACHE, ModelFiles
from processes import BenchError, note, run
from shapes import SHAPES

ROOT = Path(__file__).resolve().parent.parent
MODELS = ["smol135", "smol360", "smol1700-real"]
FORMATS = ["lut4", "int4", "nl4", "4.5", "5.25", "6", "lut6"]  # A number is a budget of bits.
PEER_FORMATS = ["IQ4_NL pure", "IQ4_XS", "Q4_K_M", "Q5_0 pure", "Q5_K_M", "Q6_K"]
COLOURS = {"pippin": FILL, "llama.cpp": "#bc4c00"}
CALIBRATION_TOKENS, WINDOW = 8192, 512
UNCHECKED = "inventory,export-report,cache,fp16,chat,weights,tokenizer,compile"
PLOT, HEIGHT, LEFT, TOP = 560, 250, 70, 50


@dataclass(frozen=True)
class Point:
    model: str
    engine: str
    format: str
    bytes: int
    mean_kl: float
    top1_agreement: float


@dataclass(frozen=True)
class Trial:
    files: ModelFiles
    model: str
    text: Path
    tokens: int

    def measure(self, checkpoint: Path, folder: Path, *options: object) -> tuple[int, float, float]:
        """Converts a checkpoint. Gives the bytes of the weights, and what they lose against the model's own."""
        pippin, threads = self.files.pippin, ["--threads", self.files.threads]
        run(pippin, "convert", checkpoint, "--output", folder / "m.mlpackage", "--max-kl", 100, *options, *threads)
        against = ["--against", self.files.checkpoint(self.model), "--text", self.text, "--tokens", self.tokens]
        limits = ["--max-kl", 100, "--min-top1", 0, "--max-perplexity-ratio", 1e9, "--skip", UNCHECKED]
        report = json.loads(run(pippin, "validate", folder, *against, *limits, *threads, "--json").output)
        shutil.rmtree(folder)
        return report["weight_bytes"], report["mean_kl"], report["top1_agreement"]

    def ours(self, kind: str, scratch: Path) -> Point:
        option = "--bits" if kind[0].isdigit() else "--quantize"
        figures = self.measure(self.files.checkpoint(self.model), scratch / "release", option, kind)
        return Point(self.model, "pippin", f"--bits {kind}" if option == "--bits" else kind, *figures)

    def importance_matrix(self, scratch: Path) -> Path:
        """From as many tokens as pippin calibrates on: some prose, and the guide."""
        path, sample = scratch / "imatrix.gguf", scratch / "sample.txt"
        if not path.exists():
            pages = [ROOT / "tests/data/prose.txt", *sorted(ROOT.glob("docs/*.md"))]
            sample.write_text("\n".join(page.read_text() for page in pages))
            sizes = ["-c", WINDOW, "--chunks", CALIBRATION_TOKENS // WINDOW, "-t", self.files.threads]
            files = ["-m", self.files.gguf(self.model, "f16"), "-f", sample, "-o", path]
            self.files.peer.run("llama-imatrix", *files, *sizes, "--process-output", "--no-ppl")
        return path

    def theirs(self, kind: str, scratch: Path) -> Point:
        import gguf_files  # Only here, so that the chart can be drawn without the `gguf` package.

        name, *pure = kind.split()
        path, decoded = scratch / "model.gguf", scratch / "decoded"
        options = ["--imatrix", self.importance_matrix(scratch), *(["--pure"] if pure else [])]
        self.files.peer.run(
            "llama-quantize", *options, self.files.gguf(self.model, "f16"), path, name, self.files.threads
        )
        shutil.copytree(self.files.checkpoint(self.model), decoded, ignore=shutil.ignore_patterns("*.safetensors"))
        size = gguf_files.decode_smollm(path, SHAPES[self.model], decoded / "model.safetensors")
        _, *losses = self.measure(decoded, scratch / "release", "--quantize", "fp16")
        shutil.rmtree(decoded)
        return Point(self.model, "llama.cpp", kind, size, *losses)


def frontier(points: list[Point]) -> list[Point]:
    """Those that lose less than every smaller one."""
    best: list[Point] = []
    for point in sorted(points, key=lambda point: point.bytes):
        if not best or point.mean_kl < best[-1].mean_kl:
            best.append(point)
    return best


def panel(points: list[Point], top: int) -> Iterator[str]:
    shape, bottom = SHAPES[points[0].model], top + HEIGHT
    low, high = min(p.mean_kl for p in points) / 1.4, max(p.mean_kl for p in points) * 1.4
    first, last = min(p.bytes for p in points) * 0.96, max(p.bytes for p in points) * 1.04

    def x(size: float) -> float:
        return LEFT + PLOT * (size - first) / (last - first)

    def y(kl: float) -> float:
        return bottom - HEIGHT * math.log(kl / low) / math.log(high / low)

    yield text(LEFT, top - 10, shape.title, more=' font-weight="bold"')
    for kl in (digit * 10.0**power for power in range(-4, 1) for digit in (1, 2, 5)):
        if low <= kl <= high:
            yield f'<path d="M{LEFT} {y(kl):.1f}h{PLOT}" stroke="{GRID}"/>'
            yield text(LEFT - 8, y(kl) + 4, f"{kl:g}", FAINT, "end")
    for halves in range(6, 20):
        if first <= (size := shape.weights() * halves / 16) <= last:
            yield f'<path d="M{x(size):.1f} {top}v{HEIGHT}" stroke="{GRID}"/>'
            yield text(x(size), bottom + 16, f"{size / 1e6:.0f} MB", FAINT, "middle")
            yield text(x(size), bottom + 31, f"{halves / 2:g} bits", FAINT, "middle")
    for engine, colour in COLOURS.items():
        own = [point for point in points if point.engine == engine]
        for a, b in pairwise(frontier(own)):
            ends = f"M{x(a.bytes):.1f} {y(a.mean_kl):.1f}L{x(b.bytes):.1f} {y(b.mean_kl):.1f}"
            yield f'<path d="{ends}" stroke="{colour}" stroke-width="2"/>'
        shift, anchor = ((-8, 8), "end") if engine == "pippin" else ((6, -6), "start")
        for point in own:
            yield f'<circle cx="{x(point.bytes):.1f}" cy="{y(point.mean_kl):.1f}" r="4" fill="{colour}"/>'
            yield text(x(point.bytes) + shift[0], y(point.mean_kl) + shift[1], point.format, colour, anchor)


def draw(points: list[Point]) -> str:
    models = [model for model in MODELS if any(point.model == model for point in points)]
    step, title = HEIGHT + 80, "Mean KL divergence from the checkpoint, by the size of the weights"
    width, height = LEFT + PLOT + 70, TOP + 20 + step * len(models)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'font-family="Helvetica, Arial, sans-serif" font-size="12" role="img">',
        f"<title>{title}</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        text(24, 28, title, more=' font-size="17" font-weight="bold"'),
        text(24, 48, "pippin", COLOURS["pippin"]),
        text(74, 48, "llama.cpp with an importance matrix", COLOURS["llama.cpp"]),
    ]
    for index, model in enumerate(models):
        parts += panel([point for point in points if point.model == model], TOP + 36 + step * index)
    return "\n".join([*parts, "</svg>\n"])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("text", type=Path, help="what to measure on, such as WikiText-2's validation split")
    add("--tokens", type=int, default=2048)
    add("--models", nargs="*", choices=MODELS, default=MODELS, help="none only draws the chart again")
    add("--formats", nargs="*", default=FORMATS, help="pippin's: a --quantize format, or a number for --bits")
    add("--peer-formats", nargs="*", default=PEER_FORMATS, help="llama-quantize's, perhaps followed by ' pure'")
    add("--threads", type=int, default=2)
    add("--pippin", type=Path, default=ROOT / "build/pippin")
    add("--cache", type=Path, default=DEFAULT_CACHE, help="keeps the model files (or PIPPIN_BENCH_CACHE)")
    add("--llama-bin", type=Path, nargs="+", default=[], metavar="DIR", help="llama.cpp's programs and libraries")
    add("--output", type=Path, default=ROOT / "docs/reference", help="the folder of accuracy.json and .svg")
    return parser.parse_args()


def main() -> None:
    """Each new point replaces the stored one of its name, and is saved at once."""
    arguments = parse_arguments()
    stored, cache = arguments.output / "accuracy.json", arguments.cache.resolve()
    points = [Point(**row) for row in json.loads(stored.read_text())] if stored.exists() else []
    peer = LlamaCpp(cache / "llama-venv", True, arguments.llama_bin)
    files = ModelFiles(cache, arguments.pippin.resolve(), peer, arguments.threads)
    arguments.output.mkdir(parents=True, exist_ok=True)
    for model in arguments.models:
        trial = Trial(files, model, arguments.text, arguments.tokens)
        turns = [(trial.ours, kind) for kind in arguments.formats]
        with tempfile.TemporaryDirectory() as scratch:
            for measure, kind in turns + [(trial.theirs, kind) for kind in arguments.peer_formats]:
                new = measure(kind, Path(scratch))
                note(f"{model}, {new.engine} {new.format}: {new.bytes / 1e6:.1f} MB, KL {new.mean_kl:.4f}")
                points = [*(p for p in points if (p.model, p.format) != (model, new.format)), new]
                points.sort(key=lambda p: (MODELS.index(p.model), p.engine, p.bytes))
                stored.write_text("[\n" + ",\n".join(json.dumps(asdict(point)) for point in points) + "\n]\n")
    if points:
        (arguments.output / "accuracy.svg").write_text(draw(points))


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        sys.exit(str(error))
