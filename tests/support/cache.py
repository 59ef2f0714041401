"""Folders that are slow to make or to download, and so outlive a run."""

import fcntl
import os
import shutil
from collections.abc import Callable
from pathlib import Path

TEST_CACHE = Path(os.environ.get("PIPPIN_TEST_CACHE", Path.home() / ".cache" / "pippin-tests")).resolve()


def cached(name: str, make: Callable[[Path], object], cache: Path = TEST_CACHE) -> Path:
    """A folder that `make(folder)` has filled, once for all runs and workers.

    The name must change whenever the content would.
    """
    path = cache / name
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            partial = cache / f"{name}.partial"
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            make(partial)
            partial.rename(path)
    return path


def published_checkpoint(repository: str) -> Path:
    """The folder of a checkpoint in one file. Nothing is asked of the hub once the files are there."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    def fetch(name: str) -> Path:
        found = try_to_load_from_cache(repository, name)
        return Path(found if isinstance(found, str) else hf_hub_download(repository, name))

    names = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    return [fetch(name) for name in names][-1].parent
