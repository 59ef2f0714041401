"""Hugging Face names. The library never uses the network, so `pippin pull` does the fetching."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from typing import Literal

from ._installation import command_path
from ._library import PathLike
from .errors import FileError

Files = Literal["package", "release", "checkpoint", "tokenizer", "all"]
_NAME = re.compile(r"(?!\.)[\w.-]+/(?!\.)[\w.-]+(@.+)?", re.ASCII)


@dataclass(frozen=True)
class Location:
    """`path` is what to open: the chosen package, or else the folder. A local path has no repository or commit."""

    path: str
    folder: str
    repository: str | None = None
    commit: str | None = None

    @property
    def reference(self) -> str:
        """Names the same files from another process, and for a repository from another machine."""
        return f"{self.repository}@{self.commit}" if self.repository else self.path


def pull(name: str, *, files: Files | None = None, package: str | None = None) -> Location:
    """Fetches `owner/name[@revision]` into the Hugging Face cache, unless it is there."""
    options = [f"--{option}={value}" for option, value in (("files", files), ("package", package)) if value]
    command = [command_path(), "pull", "--json", *options, "--", name]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if result.returncode:
        message = result.stderr.decode(errors="replace").strip()
        raise FileError(message or f"{name}: pippin pull ended with status {result.returncode}")
    found = json.loads(result.stdout)
    return Location(found["path"], found["folder"], found["repository"], found["commit"])


def locate(model: PathLike, files: Files | None = None, package: str | None = None) -> Location:
    """Only a string that names nothing here is looked up on the hub; a `Path` never is."""
    is_name = isinstance(model, str) and _NAME.fullmatch(model) and not model.endswith((".mlpackage", ".mlmodelc"))
    if is_name and not os.path.lexists(model):
        return pull(str(model), files=files, package=package)
    folder = os.path.join(os.getcwd(), os.path.expanduser(model))  # Not abspath, which misreads "link/..".
    return Location(os.path.join(folder, package) if package else folder, folder)
