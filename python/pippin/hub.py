"""Where a model is. The library never uses the network and picks no package, so `pippin pull` does both."""

import json
import logging
import os
import subprocess
from dataclasses import dataclass
from typing import Literal, get_args

from ._installation import command_path
from ._library import PathLike, choose, encode
from .errors import FileError

Files = Literal["package", "release", "checkpoint", "tokenizer", "all"]
_log = logging.getLogger("pippin")


@dataclass(frozen=True)
class Location:
    """`path` is what to open: the chosen package, or else the folder. `tokenizer` is that package's, when it is not
    beside it, and `base` is that of an adapter alone. A local path has no repository or commit."""

    path: str
    folder: str
    repository: str | None = None
    commit: str | None = None
    tokenizer: str | None = None
    base: str | None = None

    @property
    def reference(self) -> str:
        """Names the same files from another process, and for a repository from another machine."""
        return f"{self.repository}@{self.commit}" if self.repository else self.path

    @property
    def package(self) -> str | None:
        """The path of the chosen package within the folder."""
        return os.path.relpath(self.path, self.folder) if self.path != self.folder else None


def _absolute(path: PathLike) -> str:
    return os.fspath(path) if os.path.isabs(path) else os.path.join(os.getcwd(), path)  # abspath misreads "link/..".


def _ask(name: str, files: Files | None, package: str | None, *flags: str) -> Location:
    choose("files", files, (None, *get_args(Files)))
    options = [f"--{option}={value}" for option, value in (("files", files), ("package", package)) if value]
    command = [command_path(), "pull", "--json", *flags, *options, "--", name]
    result = subprocess.run([encode(word) or b"" for word in command], stdin=subprocess.DEVNULL, capture_output=True)
    lines = [line.removeprefix("pippin: ") for line in result.stderr.decode(errors="replace").splitlines()]
    if result.returncode:
        raise FileError("\n".join(lines) or f"{name}: pippin pull ended with status {result.returncode}")
    for line in lines:
        _log.info("%s", line)
    found = json.loads(os.fsdecode(result.stdout))
    paths = {key: _absolute(found[key]) for key in ("path", "folder", "tokenizer", "base") if found[key]}
    return Location(**paths, repository=found["repository"], commit=found["commit"])


def pull(name: str, *, files: Files | None = None, package: str | None = None) -> Location:
    """Fetches `owner/name[@revision]` into the Hugging Face cache, unless it is there."""
    return _ask(name, files, package)


def spell(model: PathLike) -> str:
    """A MODEL for the command, in any working folder. A `Path` is never taken for a hub name."""
    name = os.path.expanduser(model)
    return _absolute(name) if not isinstance(model, str) or os.path.lexists(name) else name


def locate(
    model: PathLike, files: Files | None = None, package: str | None = None, base: PathLike | None = None
) -> Location:
    """What the command makes of a MODEL."""
    name = spell(model)
    if os.path.isabs(name) and not (package or base or os.path.lexists(os.path.join(name, "adapter_config.json"))):
        return Location(name, name)  # Nothing to resolve, so no process to start.
    return _ask(name, files, package, "--prefer-local", *([f"--base={spell(base)}"] if base else []))
