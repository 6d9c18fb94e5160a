"""Holds a turn to the `output_schema` of its prompt: it completes only with a value that fits.

The model gives the value by calling a tool. That works on every dialect, and the call is checked like any other.
"""

from collections.abc import Mapping
from typing import Any

from attrs import evolve, field, frozen
from attrs.validators import ge

from fc_core.checkpoints import AfterTool, BeforeTool, Stopping, TurnStart
from fc_core.config import Config, ToolSpec
from fc_core.events import Claimed, Continued, Event, StepStarted, ToolFinished, TurnEnded, TurnStarted
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import Failed
from fc_core.payloads import Request
from fc_core.policies.gates import is_steered
from fc_core.policies.schemas import with_refs
from fc_core.policy import Policy
from fc_core.state import Phase, State
from fc_core.verdicts import Ask, Continue, End, Pass, Reject

_MISSING = "The result is still missing. Give it by calling {}; text alone does not count."
_NOT_ALONE = "Nothing was accepted. Call {} by itself, once you have seen the results of your other calls."


@frozen
class OfferResultTool(Request):
    """Configure the tools so that `result_tool` is among them, or none that concludes if it is None. Reply `Done`."""

    type = "result/offer_tool"
    read_only = True


@frozen
class Results:
    schema: JsonObject | None = None
    """That of the running turn, or the last."""
    misses: int = 0
    given: tuple[Any, ...] = ()
    """The value that this step gave, if it gave one. It may itself be null."""
    by_turn: Mapping[int, Any] = field(factory=dict)
    """The result of each turn that completed with one."""


@frozen(kw_only=True)
class ResultGate(Policy[Results]):
    name = "result_gate"
    folds = (TurnStarted, Claimed, StepStarted, ToolFinished, Continued, TurnEnded)
    max_rounds: int = field(default=3, validator=ge(0))
    """How often a wrong or missing value goes back to the model."""

    def initial(self) -> Results:
        return Results()

    def fold(self, own: Results, event: Event, state: State) -> Results:
        if isinstance(event, Claimed) and state.phase is Phase.STARTING:
            schemas = [each.message.output_schema for each in state.turn.claimed]
            return evolve(own, schema=next((each for each in reversed(schemas) if each is not None), None))
        if own.schema is None:
            return own
        match event:
            case TurnStarted():
                return Results(by_turn=own.by_turn)
            case StepStarted() if own.given:
                return evolve(own, given=())
            case ToolFinished() if _concludes(state.config, event.name) and not event.is_error:
                return evolve(own, given=(value_in(state.turn.slot(event.id).call.arguments, own.schema),))
            case ToolFinished() if _concludes(state.config, event.name):
                return evolve(own, misses=own.misses + 1)
            case Continued(policy=self.name):
                return evolve(own, misses=own.misses + 1)
            case TurnEnded(stop_reason="completed") if own.given:
                return evolve(own, by_turn={**own.by_turn, event.turn: own.given[0]})
            case _:
                return own

    def turn_start(self, own: Results, at: TurnStart) -> Pass | Ask | End:
        offered = _offered(at.state.config)
        if (offered and offered.parameters) == (None if own.schema is None else _parameters_for(own.schema)):
            return Pass()
        if at.reply is None:
            return Ask(OfferResultTool())
        failure = Failed("internal", "The host did not offer the tool through which the result is given.")
        return End("error", error=at.reply if isinstance(at.reply, Failed) else failure)

    def before_tool(self, own: Results, at: BeforeTool) -> Pass | Reject:
        if own.schema is not None and _concludes(at.state.config, at.call.name) and len(at.state.turn.slots) > 1:
            return Reject(_NOT_ALONE.format(at.call.name))
        return Pass()

    def after_tool(self, own: Results, at: AfterTool) -> Pass | End:
        if own.misses > self.max_rounds and at.result.is_error and _concludes(at.state.config, at.call.name):
            return End("unverified", f"The model gave no result that fits the schema. {at.result.output:.300}")
        return Pass()

    def stopping(self, own: Results, at: Stopping) -> Pass | Continue | End:
        if own.schema is None or own.given or is_steered(at.state):
            return Pass()
        if own.misses >= self.max_rounds or (offered := _offered(at.state.config)) is None:
            return End("unverified", "The model gave no result that fits the schema.")
        return Continue(_MISSING.format(offered.name))


def results_in(state: State) -> Results:
    gate = state.policy(ResultGate)
    return state.state_of(gate) if gate else Results()


def result_tool(schema: JsonObject, name: str = "final_result") -> ToolSpec:
    description = "Give your final answer. Call this by itself when all other work is done: it ends your turn."
    return ToolSpec(name, description, _parameters_for(schema), read_only=True, role="plain", concludes=True)


def value_in(arguments: JsonObject, schema: JsonObject) -> Any:
    return arguments if _is_plain_object(schema) else arguments["value"]


def _is_plain_object(schema: JsonObject) -> bool:
    """Providers take nothing else as a tool's parameters."""
    return schema.get("type") == "object" and not schema.keys() & {"anyOf", "oneOf", "allOf", "not", "enum", "$ref"}


def _parameters_for(schema: JsonObject) -> JsonObject:
    if _is_plain_object(schema):
        return schema
    shared = ("$defs", "definitions")
    stays = tuple(f"#/{key}/" for key in shared)
    inner = with_refs(
        schema, lambda to: {"$ref": to if to.startswith(stays) else to.replace("#", "#/properties/value", 1)}
    )
    outer = {key: inner.pop(key) for key in (*shared, "$schema", "$id") if key in inner}
    return {"type": "object", "properties": {"value": inner}, "required": ["value"], **outer}


def _offered(config: Config) -> ToolSpec | None:
    return next((each for each in config.tools if each.concludes), None)


def _concludes(config: Config, name: str) -> bool:
    return (spec := config.tool(name)) is not None and spec.concludes
