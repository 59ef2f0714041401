"""What the Python tests and the benchmarks share: test models, their oracles, and ways to run the programs.

bench/ and tests/tools/ have a link to this folder, so that their scripts import it with no path set.
"""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests" / "data"
SHARED = Path(os.environ.get("PIPPIN_SHARED", ROOT.parent / "shared")).resolve()
