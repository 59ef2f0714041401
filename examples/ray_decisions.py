"""Asks the same questions about every row of a CSV or Parquet table on Ray Data, and writes Parquet.

Usage: ray_decisions.py MODEL TABLE QUESTIONS OUTPUT [--state COLUMN] [--workers N] [--threads N]
RAY_ADDRESS chooses a cluster; without one, Ray starts its own on this machine.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import ray
from pyarrow import csv

import pippin
from pippin.ray import decide


def read(table: str) -> "ray.data.Dataset":
    if not table.lower().endswith(".csv"):
        return ray.data.read_parquet(table)
    # Every cell stays text, as for `pippin decide`: guessing types would turn the id 007 into 7.
    parsing = csv.ParseOptions(newlines_in_values=True)
    names = csv.open_csv(table, parse_options=parsing).schema.names
    as_text = csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    return ray.data.read_csv(table, parse_options=parsing, convert_options=as_text)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("model", help="a path that every node has, or a Hugging Face name")
    parser.add_argument("table", help="a CSV file, or a Parquet file or folder")
    parser.add_argument("questions", type=Path, help="a JSON file of questions")
    parser.add_argument("output", help="a new folder for the Parquet files")
    parser.add_argument("--state", help="the column to ask about, unless the table has only `state` and ids")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="of each worker")
    given = parser.parse_args(arguments)

    model = pippin.Model(given.model, threads=given.threads)
    questions = json.loads(given.questions.read_bytes())
    answers = decide(read(given.table), model, questions, state=given.state, workers=given.workers)
    answers.write_parquet(given.output, mode=ray.data.SaveMode.ERROR)


if __name__ == "__main__":
    main()
