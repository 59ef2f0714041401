"""pippin against itself, where the difference may be smaller than a shared host's drift from minute to minute."""

from paired import in_turn
from results import Record
from setting import Setting
from speed_cases import NEW_TOKENS

LONG_CONTEXT, DEPTH = 32768, 1900
CROWDING = 4  # Threads for each of the usual ones.
ROUNDS = 20


def compare(
    setting: Setting, record: Record, usual: list[object], changed: list[object], depth: int, cached: bool = False
) -> None:
    """Only the changed one is `cached`."""
    work = ["--phases", "decode", "--depth", setting.tokens(depth), "--new-tokens", setting.tokens(NEW_TOKENS)]
    for turn in setting.rounds(ROUNDS):
        for name, arguments in in_turn([("usual", usual), ("changed", changed)], turn):
            report, _ = setting.bench(*arguments, *work, "--repeats", 3, cached=cached and name == "changed")
            record.add(name, "decode", report["decode_tokens_per_second"])


def mapped(setting: Setting, record: Record) -> None:
    """Weights in the weight cache's file, against weights in the process's own huge pages."""
    package = setting.files.package(setting.model("smol360"), "int4")
    setting.bench(package, "--phases", "block", "--repeats", 1, cached=True)
    compare(setting, record, [package], [package], 0, cached=True)


def long_context(setting: Setting, record: Record) -> None:
    model, package = setting.model("kai"), setting.files.package
    compare(setting, record, [package(model, "int4")], [package(model, "int4", LONG_CONTEXT)], DEPTH)


def crowded(setting: Setting, record: Record) -> None:
    package = setting.files.package(setting.model("smol360"), "int4")
    compare(setting, record, [package], [package, "--threads", CROWDING * setting.threads], 0)
