"""The files that the engines load. Each is made when first needed, and kept in the cache folder."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from llama_cpp import LlamaCpp
from processes import Finished, note, run
from shapes import SHAPES

CONTEXT = 2048
CACHE_HOME = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
DEFAULT_CACHE = Path(os.environ.get("PIPPIN_BENCH_CACHE", CACHE_HOME / "pippin-bench"))


class ModelFiles:
    def __init__(self, cache: Path, pippin: Path, peer: LlamaCpp, threads: int) -> None:
        self.cache = cache
        self.pippin = pippin
        self.peer = peer
        self.threads = threads

    def pull(self, repository: str) -> Path:
        return Path(run(self.pippin, "pull", repository).output.strip())

    def config(self, model: str) -> Path:
        """All that `--random-weights` needs."""
        path = self.cache / f"{model}.json"
        path.write_text(json.dumps(SHAPES[model].config()))
        return path

    def checkpoint(self, model: str, parent: Path | None = None) -> Path:
        """A random one that the cache folder lacks is made there, or in `parent`."""
        repository = SHAPES[model].repository
        if repository:
            return self.pull(repository)
        if (self.cache / model / "config.json").exists():
            return self.cache / model
        parent = parent or self.cache
        note(f"Making {parent / model}")
        run(sys.executable, Path(__file__).with_name("random_models.py"), parent, model)
        return parent / model

    def convert(self, checkpoint: Path, output: Path, weights: str, context: int = CONTEXT) -> Finished:
        options = ["--quantize", weights, "--max-context-length", context, "--threads", self.threads]
        options += ["--max-kl", 100, "--calibrate", "none"]  # Only speed is measured here, mostly on random weights.
        return run(self.pippin, "convert", checkpoint, "--output", output, *options)

    def package(self, model: str, weights: str, context: int = CONTEXT) -> Path:
        path = self.cache / "packages" / f"{model}-{weights}-{context}" / "model.mlpackage"
        if not path.exists():
            note(f"Making {path}")
            shutil.rmtree(path.parent, ignore_errors=True)
            with tempfile.TemporaryDirectory() as folder:
                self.convert(self.checkpoint(model, Path(folder)), path, weights, context)
        return path

    def gguf(self, model: str, weights: str) -> Path:
        path = self.cache / "gguf" / f"{model}.{weights}.gguf"
        if path.exists():
            return path
        import gguf_files  # Only here, so that the report can be written without the `gguf` package.

        note(f"Making {path}")
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        if not SHAPES[model].repository:
            gguf_files.write_random(partial, SHAPES[model], weights.upper())
        elif weights == "f16":
            gguf_files.write_smollm(partial, SHAPES[model], self.checkpoint(model))
        else:
            self.peer.quantize(self.gguf(model, "f16"), partial, weights, self.threads)
            os.sync()
        return partial.rename(path)
