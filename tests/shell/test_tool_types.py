"""What `@tool` makes of Python's types, seen from the model's side."""

import dataclasses
import json
import subprocess
import sys
from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal, NotRequired, TypedDict
from uuid import UUID

import attrs
import pytest
from pydantic import BaseModel, ConfigDict, Field, field_validator

import fc_agent
from fc_agent.testing import ScriptedModel
from fc_core.messages import ToolCall


class Line(BaseModel):
    model_config = ConfigDict(strict=True)
    sku: str = Field(alias="SKU")
    due: date
    amount: Decimal = Field(gt=0)

    @field_validator("sku")
    @classmethod
    def known(cls, sku: str) -> str:
        if sku == "none":
            raise ValueError("there is no such article")
        return sku


class Tree(BaseModel):
    children: list["Tree"] = []


@dataclasses.dataclass
class Folder:
    key: int | str
    inside: list["Folder"] = dataclasses.field(default_factory=list)

    def __post_init__(self):
        if self.key == -1:
            raise ValueError("keys are not negative")


@attrs.frozen
class Visit:
    day: date
    _note: str = ""


class Filter(TypedDict):
    owner: UUID
    limit: NotRequired[int]


class Size(Enum):
    SMALL = 1


LINE = {"SKU": "a", "due": "2030-01-02", "amount": "1.10"}
DAY, ID = date(2030, 1, 2), "12345678-1234-5678-1234-567812345678"


def said_to_the_model(tmp_path, tool, **arguments):
    model = ScriptedModel([ToolCall("", tool.spec.name, arguments), "Done."])
    parts = {"tools": [tool], "providers": {"model": model}, "environ": {"FC_AGENT_HOME": str(tmp_path)}}
    fc_agent.run("Go.", tmp_path, settings={"profile": "bare"}, **parts)
    return model.requests[1].messages[-1].output


def taking(kind, got):
    def take(value):
        got.append(value)

    take.__annotations__ = {"value": kind}
    return fc_agent.tool(take)


@pytest.mark.parametrize(
    ("kind", "sent", "expected"),
    [
        (str | list[str], ["a"], ["a"]),
        (str | list[str], "a", "a"),
        (Literal["auto"] | int, "auto", "auto"),
        (Literal["auto"] | int, 3, 3),
        (float | None, 3, 3.0),
        (list[int] | list[date], ["2030-01-02"], [DAY]),
        (Visit | Folder, {"key": "7", "inside": [{"key": 7}]}, Folder("7", [Folder(7)])),
        (list[Visit], [{"day": "2030-01-02", "note": "n"}], [Visit(DAY, "n")]),
        (Filter, {"owner": ID}, {"owner": UUID(ID)}),
        (dict[int, Size], {"4": 1}, {4: Size.SMALL}),
        (tuple[int, str], [1, "a"], (1, "a")),
        (datetime, "2030-01-02T03:04:05", datetime(2030, 1, 2, 3, 4, 5)),
        (timedelta, "PT1M", timedelta(minutes=1)),
        (Decimal, "0.10", Decimal("0.10")),
        (Line | None, LINE, Line(SKU="a", due=DAY, amount=Decimal("1.10"))),
        (list[Tree] | str, [{"children": [{}]}], [Tree(children=[Tree()])]),
    ],
)
def test_an_argument_arrives_as_its_type(tmp_path, kind, sent, expected):
    got = []
    assert said_to_the_model(tmp_path, taking(kind, got), value=sent) == "Done."
    assert repr(got) == repr([expected])


@pytest.mark.parametrize(
    ("kind", "sent", "why"),
    [
        (Annotated[int, Field(gt=0)], 0, "value must be bigger than 0"),
        (date, "tomorrow", "value: Input should be a valid date"),
        (list[Line], [LINE, LINE | {"SKU": "none"}], "value.1.SKU: Value error, there is no such article"),
        (Folder, {"key": 1, "inside": [{"key": -1}]}, "value.inside.0: keys are not negative"),
        (dict[int, str], {"x": ""}, "value.x: invalid literal"),
    ],
)
def test_a_value_that_its_type_refuses_goes_back_to_the_model(tmp_path, kind, sent, why):
    got = []
    assert f"Invalid arguments for take: {why}" in said_to_the_model(tmp_path, taking(kind, got), value=sent)
    assert got == []


def test_constraints_are_in_the_schema_and_models_are_returned_as_json(tmp_path):
    @fc_agent.tool
    def lines(order: Annotated[int, Field(gt=0), "Its number"], count: int = Field(2, le=5)) -> dict[str, list[Line]]:
        return {"lines": [Line.model_validate_json(json.dumps(LINE))] * count}

    properties = lines.spec.parameters["properties"]
    assert properties["order"] == {"type": "integer", "exclusiveMinimum": 0, "description": "Its number"}
    assert (properties["count"]["maximum"], lines.spec.parameters["required"]) == (5, ["order"])
    returned = json.loads(said_to_the_model(tmp_path, lines, order=1))
    assert returned == {"lines": [{"sku": "a", "due": "2030-01-02", "amount": "1.10"}] * 2}
    assert lines(1, count=0) == {"lines": []}


@pytest.mark.parametrize("kind", [Callable[[], int], list[ScriptedModel], "Undefined", Literal[b"x"]])
def test_what_cannot_work_is_refused_by_the_decorator(kind):
    with pytest.raises(TypeError, match="take cannot be a tool"):
        taking(kind, [])


def test_plain_types_do_not_load_pydantic():
    code = (
        "import sys, fc_agent\n@fc_agent.tool\ndef f(a: int | list[str], b: dict[str, float]) -> None: ...\n"
        "sys.exit('pydantic' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
