"""pippin against itself, where the difference may be smaller than a shared host's drift from minute to minute."""

from results import Record
from setting import Setting
from speed_cases import NEW_TOKENS

LONG_CONTEXT, DEPTH = 32768, 1900
CROWDING = 4  # Threads for each of the usual ones.
ROUNDS = 20


def compare(setting: Setting, record: Record, usual: list[object], changed: list[object], depth: int) -> None:
    """Each round gives one ratio, of two neighbouring runs, and the order alternates."""
    work = ["--phases", "decode", "--depth", setting.tokens(depth), "--new-tokens", setting.tokens(NEW_TOKENS)]
    contenders = [("usual", usual), ("changed", changed)]
    for turn in setting.rounds(ROUNDS):
        rates = {}
        for name, arguments in contenders[:: -1 if turn % 2 else 1]:
            rates[name] = setting.bench(*arguments, *work, "--repeats", 3)[0]["decode_tokens_per_second"]
            record.add(name, "decode", rates[name])
        record.add("changed", "slowdown", rates["usual"] / rates["changed"])


def long_context(setting: Setting, record: Record) -> None:
    model, package = setting.model("kai"), setting.files.package
    compare(setting, record, [package(model, "int4")], [package(model, "int4", LONG_CONTEXT)], DEPTH)


def crowded(setting: Setting, record: Record) -> None:
    package = setting.files.package(setting.model("smol360"), "int4")
    compare(setting, record, [package], [package, "--threads", CROWDING * setting.threads], 0)
