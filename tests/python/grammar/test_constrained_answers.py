"""Grammars in the command and in Python, on a real model."""

import datetime
import json
import re
from typing import Literal

import pydantic
import pytest

import pippin as package


class Place(pydantic.BaseModel):
    city: str = pydantic.Field(max_length=20)
    size: Literal["small", "large"]


class Person(pydantic.BaseModel):
    age_in_years: int = pydantic.Field(ge=0, le=120)
    born: datetime.date
    home: Place


def test_python(smollm):
    model = package.Model(smollm, threads=1)
    answer = model.chat("Invent a person, in JSON.", json_schema=Person, temperature=1, seed=1).result()
    assert isinstance(answer.parsed, Person)
    assert list(json.loads(answer.text)) == ["age_in_years", "born", "home"]
    assert answer.accepted_tokens > 0

    assert model.chat("Is Paris in France?", choices=["oui", "non"]).result().text in ("oui", "non")
    assert re.fullmatch(r"\d{4}", model.chat("Name a year.", regex=r"\d{4}").result().text)
    cut = model.chat("A list.", json_schema={"type": "array", "minItems": 9}, max_new_tokens=2).result()
    with pytest.raises(package.FormatError, match="length"):
        cut.parsed  # noqa: B018
    with pytest.raises(package.UnsupportedError, match="uniqueItems"):
        model.chat("A set.", json_schema=pydantic.RootModel[set[int]])
    with pytest.raises(package.ArgumentError, match="only one"):
        model.chat("Both.", json_schema={}, regex="a")
    with pytest.raises(package.ArgumentError, match="not a Pydantic model"):
        model.chat("A class.", json_schema=dict)


def test_command(pippin, smollm, tmp_path):
    path = tmp_path / "place.json"
    path.write_text(json.dumps(Place.model_json_schema() | {"additionalProperties": False}), encoding="utf-8-sig")
    run = ["run", smollm, "--raw", "Rome:", "--threads", "1"]
    Place.model_validate_json(pippin(*run, "--json-schema", path).stdout)
    assert pippin(*run, "--json-schema", '{"const": 17}').stdout == "17\n"
    assert re.fullmatch(r"[A-Z]{3}-\d\n", pippin(*run, "--regex", r"[A-Z]{3}-\d").stdout)
    assert pippin(*run, "--choice", "old", "--choice", "new").stdout in ("old\n", "new\n")
    path.write_text('{"contains": {}}')
    assert f'{path}: "contains" cannot be enforced' in pippin.fails(*run, "--json-schema", path)
    assert "only one of" in pippin.fails(*run, "--regex", "a", "--choice", "b", status=2)
