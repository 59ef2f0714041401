"""Bulk decisions on Ray Data. Needs the `ray` extra."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ._library import Handle, to_json
from .errors import ArgumentError, LimitError
from .model import Model

if TYPE_CHECKING:
    from ray.data import Dataset

_Questions = Mapping[str, Mapping[str, Any]]
_ID = re.compile(r"(.*[-_ .])?[iI][dD]|.*[a-z]I[dD]")


def _answer_columns(questions: _Questions) -> dict[str, dict[str, Any]]:
    """The columns of `pippin decide`'s CSV by name, as pippin_decide_columns describes them."""
    if len({name.lower() for name in questions}) < len(questions):
        raise ArgumentError("two questions have the same name but for case; rename one")
    text = to_json("the questions", questions)
    columns: dict[str, dict[str, Any]] = {}
    for column in Handle("decide_columns", "free", text, len(text)).json()["columns"]:
        if column["name"] in columns or column["name"] == "error":
            raise ArgumentError(f"the results would have two columns named '{column['name']}'; rename a question")
        columns[column["name"]] = column
    return columns


def _find_column(columns: Sequence[str], name: str) -> str:
    found = [each for each in columns if each == name] or [each for each in columns if each.lower() == name.lower()]
    if len(found) != 1:
        cause = "there are several columns" if found else "there is no column"
        raise ArgumentError(f"{cause} '{name}'; the table has {', '.join(columns)}")
    return found[0]


def _only_column(columns: Sequence[str]) -> str:
    """Beside other columns, `state` may be part of an address."""
    name = _find_column(columns, "state")
    if any(each != name and not _ID.fullmatch(each) for each in columns):
        raise ArgumentError(f"name the columns that the model should read with `state`, of: {', '.join(columns)}")
    return name


def _is_blank(state: object) -> bool:
    if isinstance(state, dict):
        return all(map(_is_blank, state.values()))
    return state is None or (isinstance(state, str) and not state.strip())


def _cell(answers: Sequence[Mapping[str, Any]] | None, column: Mapping[str, Any]) -> Any:
    value = answers and answers[column["question"]].get(column["member"])
    return list(value.values())[column["option"]] if isinstance(value, dict) else value


class Decide:
    """Maps an Arrow table to the same rows with their answers. Each worker holds one, and so one model."""

    def __init__(self, model: Model, questions: _Questions, state: str | Sequence[str] | None = None) -> None:
        model.system_one("A trial.", questions, strict=True)  # A bad question would fail every row.
        self._model, self._questions, self._state = model, questions, state
        self._columns = _answer_columns(questions)

    def _answer(self, state: object) -> tuple[list[dict[str, Any]] | None, str | None]:
        if _is_blank(state):
            return None, "the state is empty"
        try:
            answers = self._model.system_one(state, self._questions)["answers"]
        except (ArgumentError, LimitError) as error:
            return None, str(error)
        errors = [f"{name}: {each['error']}" for name, each in answers.items() if "error" in each]
        return list(answers.values()), "; ".join(errors) or None

    def __call__(self, table: pa.Table) -> pa.Table:
        names = table.column_names
        if self._state is None:
            states = table[_only_column(names)]
        elif isinstance(self._state, str):
            states = table[_find_column(names, self._state)]
        else:
            states = table.select([_find_column(names, name) for name in self._state])
        if taken := [name for name in (*self._columns, "error") if name in table.column_names]:
            raise ArgumentError(f"the table already has a column '{taken[0]}'; rename it, or the question")
        results = [self._answer(state) for state in states.to_pylist()]
        # Types are given, since a batch of failed rows would otherwise have another schema than the rest.
        for name, column in self._columns.items():
            kind = pa.string() if column["member"] == "choice" else pa.float64()
            table = table.append_column(name, pa.array([_cell(answers, column) for answers, _ in results], kind))
        return table.append_column("error", pa.array([error for _, error in results], pa.string()))


def decide(
    rows: "Dataset",
    model: Model,
    questions: _Questions,
    *,
    state: str | Sequence[str] | None = None,
    workers: int = 1,
    batch_size: int = 64,
    **ray_options: Any,
) -> "Dataset":
    """`rows`, with a column for each part of each answer and one for errors. Their order is not kept.

    `state` names a column, or several to be shown as one object. It may be left out for a table of only `state` and
    ids. Each worker opens `model` anew and is given as many CPUs as that has threads here. Further options go to
    `map_batches`.
    """
    from ray.data import ActorPoolStrategy

    ray_options.setdefault("num_cpus", model.threads)
    # One block would keep one worker busy, however many there are.
    blocks = rows.repartition(target_num_rows_per_block=batch_size)
    return blocks.map_batches(
        Decide,
        fn_constructor_args=(model, questions, state),
        batch_format="pyarrow",
        batch_size=batch_size,
        compute=ActorPoolStrategy(size=workers),
        **ray_options,
    )
