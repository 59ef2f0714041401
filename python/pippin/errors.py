"""An exception for each pippin_status. Each is also the built-in exception that Python code would expect."""


class Error(RuntimeError):
    """Any failure of the library."""


class OutOfMemoryError(Error, MemoryError):
    """An allocation failed."""


class FileError(Error, OSError):
    """A file is missing, or cannot be read or written."""


class FormatError(Error, ValueError):
    """A file or text is damaged."""


class UnsupportedError(Error, NotImplementedError):
    """The input is valid, but needs something that pippin lacks."""


class ArgumentError(Error, ValueError):
    """The caller's input does not suit the call or the model."""


class LimitError(Error, ValueError):
    """The input is past the model's context or a stated limit."""


class NumericError(Error, ArithmeticError):
    """A result is not a finite number."""


class CancelledError(Error):
    """The work was stopped before its end."""


BY_STATUS: dict[int, type[Error]] = {
    1: OutOfMemoryError,
    2: FileError,
    3: FormatError,
    4: UnsupportedError,
    5: ArgumentError,
    6: LimitError,
    7: NumericError,
    8: CancelledError,
}
