"""What the Python tests and the benchmarks share: test models, their oracles, and ways to run the programs."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests" / "data"
