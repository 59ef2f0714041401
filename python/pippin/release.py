"""Making a Core ML release, and checking one."""

import sys
from collections.abc import Callable, Sequence
from ctypes import byref, c_bool
from typing import Any, Literal

from . import _structs, hub
from ._interrupt import Watcher
from ._library import (
    MATHS,
    QUANTIZATIONS,
    TARGETS,
    Handle,
    Math,
    PathLike,
    Quantize,
    Target,
    choose,
    count,
    decode,
    encode,
    encode_all,
    options,
)

_STAGES = ("check", "generate", "calibrate", "write", "measure")  # In the order of pippin_convert_stage.


def convert(
    model: PathLike,
    output: PathLike,
    *,
    base: PathLike | None = None,
    quantize: Quantize | Literal["lut6", "lut8", "nl4"] | None = None,
    target: Target | None = None,
    max_part_bytes: int | None = None,
    bits: float | None = None,
    int8_table: bool = False,
    stateless: bool = False,
    mtp: bool = False,
    force: bool = False,
    max_kl: float | None = None,
    max_context_length: int | None = None,
    max_query_length: int | None = None,
    calibrate: PathLike | None = None,
    encoding: str | None = None,
    calibration_tokens: int | None = None,
    functions: Sequence[str] | str | None = None,
    block_size: int | None = None,
    sink: int | None = None,
    window: int | None = None,
    lut_bits: int | None = None,
    threads: int | None = None,
    math: Math = "fast",
    progress: Callable[[str, int, int], object] | None = None,
) -> dict[str, Any]:
    """`pippin convert`, with its options and its report. `calibrate` is a text file in `encoding`, "self" or "none".

    `progress(stage, done, total)` may be called on another thread. If it raises, or on Ctrl-C, the conversion stops
    and the folder is left as it was.
    """
    watcher = Watcher(progress)
    settings = options(
        _structs.ConvertOptions,
        quantize=choose("quantize", quantize, QUANTIZATIONS),
        target=choose("target", target, TARGETS),
        max_part_bytes=count("max_part_bytes", max_part_bytes),
        bits=0 if bits is None else bits or -1,  # In C, 0 means no budget.
        int8_table=int8_table,
        stateless=stateless,
        mtp=mtp,
        force=force,
        max_kl=0 if max_kl is None else max_kl or sys.float_info.min,  # In C, 0 means the default.
        max_context_length=count("max_context_length", max_context_length),
        max_query_length=count("max_query_length", max_query_length),
        calibrate_self=calibrate == "self",
        calibration_encoding=encode(encoding),
        calibration_file=None if calibrate in ("self", "none") else encode(calibrate),
        no_calibration=calibrate == "none",
        calibration_tokens=count("calibration_tokens", calibration_tokens),
        functions=encode(functions if functions is None or isinstance(functions, str) else ",".join(functions)),
        block_size=count("block_size", block_size),
        sink=count("sink", sink, least=0),
        no_sink=sink == 0,
        window=count("window", window),
        lut_bits=count("lut_bits", lut_bits, least=0),
        threads=count("threads", threads, least=0),
        math=choose("math", math, MATHS),
        progress=_structs.ConvertCallback(lambda _, stage, done, total: watcher.report(_STAGES[stage], done, total)),
    )
    source = hub.locate(model, "checkpoint", base=base)
    settings.base = encode(source.base)
    settings.source_name, settings.source_revision = encode(source.repository), encode(source.commit)
    return watcher.run(lambda: Handle("convert", "free", encode(source.path), encode(output), byref(settings))).json()


def validate(
    path: PathLike,
    *,
    package: str | None = None,
    against: PathLike | None = None,
    source: PathLike | None = None,
    base: PathLike | None = None,
    tokenizer: PathLike | None = None,
    text: str | None = None,
    max_tokens: int | None = None,
    window: int | None = None,
    max_kl: float | None = None,
    min_top1: float | None = None,
    max_perplexity_ratio: float | None = None,
    max_weight_error: float | None = None,
    max_probability_difference: float | None = None,
    target: Target | None = None,
    skip: Sequence[str] | str = (),
    keep_report: bool = False,
    threads: int | None = None,
    math: Math = "exact",
    progress: Callable[[str, str], object] | None = None,
) -> dict[str, Any]:
    """`pippin validate`, with its report. A failed check raises nothing: see the report's "ok" and "checks".

    `text` is the text itself, not a file. `progress(package, check)` is as for `convert`.
    """
    watcher = Watcher(progress)
    data, skipped = None if text is None else text.encode(), encode_all(skip)
    limits = {
        "max_kl": max_kl,
        "min_top1": min_top1,
        "max_perplexity_ratio": max_perplexity_ratio,
        "max_weight_error": max_weight_error,
        "max_probability_difference": max_probability_difference,
    }
    release = hub.locate(path, "release", package)
    reference = hub.locate(against, "checkpoint", base=base) if against else None
    settings = options(
        _structs.ValidateOptions,
        against=encode(reference.path) if reference else None,
        base=encode(reference.base) if reference else None,
        source=encode(hub.locate(source, "checkpoint").path) if source else None,
        tokenizer=encode(hub.locate(tokenizer, "tokenizer").path if tokenizer else release.tokenizer),
        text=data,
        text_size=len(data or b""),
        max_tokens=count("max_tokens", max_tokens),
        window=count("window", window),
        **{name: -1 if limit is None else limit for name, limit in limits.items()},
        target=choose("target", target, TARGETS),
        skip=skipped,
        skip_count=len(skipped),
        keep_report=keep_report,
        threads=count("threads", threads, least=0),
        math=choose("math", math, MATHS),
        progress=_structs.ValidateCallback(lambda _, name, check: watcher.report(decode(name), decode(check))),
    )
    found = encode(release.path)
    return watcher.run(lambda: Handle("validate", "free", found, byref(settings), byref(c_bool()))).json()
