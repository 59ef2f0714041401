"""The files that the engines load. Each is made when first needed, and kept in the cache folder."""

import shutil
import sys
from pathlib import Path

from llama_cpp import LlamaCpp
from processes import Finished, note, run
from shapes import SHAPES

CONTEXT = 2048


class ModelFiles:
    def __init__(self, cache: Path, pippin: Path, peer: LlamaCpp, threads: int) -> None:
        self.cache = cache
        self.pippin = pippin
        self.peer = peer
        self.threads = threads

    def pull(self, repository: str) -> Path:
        return Path(run(self.pippin, "pull", repository).output.strip())

    def checkpoint(self, model: str) -> Path:
        repository = SHAPES[model].repository
        if repository:
            return self.pull(repository)
        folder = self.cache / model
        if not (folder / "config.json").exists():
            note(f"Making {folder}")
            run(sys.executable, Path(__file__).with_name("random_models.py"), self.cache, model)
        return folder

    def convert(self, model: str, output: Path, weights: str, context: int = CONTEXT) -> Finished:
        options = ["--quantize", weights, "--max-context-length", context, "--threads", self.threads]
        options += ["--max-kl", 100]  # Only speed is measured here, mostly on random weights.
        return run(self.pippin, "convert", self.checkpoint(model), "--output", output, *options)

    def package(self, model: str, weights: str, context: int = CONTEXT) -> Path:
        path = self.cache / "packages" / f"{model}-{weights}-{context}" / "model.mlpackage"
        if not path.exists():
            note(f"Making {path}")
            shutil.rmtree(path.parent, ignore_errors=True)
            self.convert(model, path, weights, context)
        return path

    def gguf(self, model: str, weights: str) -> Path:
        path = self.cache / "gguf" / f"{model}.{weights}.gguf"
        if path.exists():
            return path
        import gguf_files  # Only here, so that the report can be written without the `gguf` package.

        source = None if weights == "f16" else self.gguf(model, "f16")
        note(f"Making {path}")
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        if source:
            self.peer.quantize(source, partial, weights)
        elif SHAPES[model].repository:
            gguf_files.write_smollm(partial, SHAPES[model], self.checkpoint(model))
        else:
            gguf_files.write_random(partial, SHAPES[model])
        return partial.rename(path)
