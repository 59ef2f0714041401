"""Finds the shared library and the command that belong to this package."""

import os
import shutil
import signal
import sys
from pathlib import Path
from typing import NoReturn

from .errors import FileError

_PACKAGE = Path(__file__).resolve().parent
_LIBRARY = "libpippin.0.dylib" if sys.platform == "darwin" else "libpippin.so.0"


def library_path() -> str:
    """PIPPIN_LIBRARY, the wheel's copy, a checkout's build folder, or else a name for the system's loader."""
    if chosen := os.environ.get("PIPPIN_LIBRARY"):
        return chosen
    places = [_PACKAGE / "lib" / _LIBRARY, _PACKAGE.parents[1] / "build" / _LIBRARY]
    return next((str(place) for place in places if place.is_file()), _LIBRARY)


def command_path() -> str:
    """The program beside that library, or else the one on PATH."""
    library = Path(library_path())
    places = [library.with_name("pippin"), library.parent.parent / "bin" / "pippin"] if library.is_file() else []
    found = next((str(place) for place in places if place.is_file()), None) or shutil.which("pippin")
    if not found:
        raise FileError("the pippin command is neither beside the library nor on PATH")
    return found


def run_command() -> NoReturn:
    """The wheel's `pippin`: this process becomes the program."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the program would inherit that.
        signal.signal(number, signal.SIG_DFL)
    os.execv(_PACKAGE / "bin" / "pippin", ["pippin", *sys.argv[1:]])
