"""Learning from a refusal: when an endpoint names what it does not take, send the request its way from then on.

No table can know every model and gateway, but their errors are specific. A lesson changes the route, and is learnt only
if it does, so each is tried once. One that brought no answer by the end of its turn is forgotten.
"""

import re
from collections.abc import Iterator
from typing import Any

from attrs import evolve, field, frozen

from fc_core.checkpoints import RequestFailed, RequestFailedVerdict, Some, TurnStart, TurnStartVerdict
from fc_core.config import CallOptions, Route
from fc_core.events import Answered, Event, TurnStarted
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import Failed
from fc_core.payloads import WORDING, Note, Wording
from fc_core.policy import Policy
from fc_core.state import State
from fc_core.verdicts import Adjust, Pass, Retry

_CHAT, _RESPONSES, _ANTHROPIC = "openai-chat", "openai-responses", "anthropic"
_ANY = (_CHAT, _RESPONSES, _ANTHROPIC, "gemini")
_UNWANTED = (
    r"unsupported|not (be )?(support|permit|allow|enabled|available)|n't support|unrecogni[sz]ed|unknown|unexpected"
    r"|extra (input|field)|extra_forbidden|invalid|deprecated|must be|should be|only|does not match"
)
_SHORT = 200
"""A longer error may be quoting the request, so a name in it needs a word of refusal too."""
_CAP_FIELD = r"max[_ ]?(completion_?|output_?|new_?)?tokens|(output|completion|response) (token|length|limit)"
_USUAL_CAPS = (8192, 4096)
_CAPS = (
    r"> (\d+), which is the maximum",
    r"(?:range|between)\D{0,40}\d+\D{1,24}(\d+)",
    r"(?:less than or equal to|at most|no more than|up to|<=|limit of|exceed|maximum(?: allowed)?(?: value)? (?:is|of))"
    r"\W{0,3}(\d+)",
)
_EFFORT = r"\b(none|minimal|low|medium|high|xhigh|max)\b"

# What an error names, the dialects that send it, and the quirks that leave it out. The first that is news is taken.
_PARAMETERS: tuple[tuple[str, tuple[str, ...], JsonObject], ...] = (
    (r"use \W?max_completion_tokens", (_CHAT,), {"max_tokens_field": "max_completion_tokens"}),
    (r"(?<!use \W)(?<!use )max_completion_tokens", (_CHAT,), {"max_tokens_field": "max_tokens"}),
    (r"stream_options|include_usage", (_CHAT,), {"stream_options": False}),
    (r"prompt_cache_key", (_CHAT, _RESPONSES), {"prompt_cache_key": False}),
    (r"cache_control", (_CHAT,), {"cache_control": False}),
    (r"cache_control", (_ANTHROPIC,), {"cache_breakpoints": False}),
    (r"eager_input_streaming", (_ANTHROPIC,), {"eager_tool_input": False}),
    (r"reasoning.summar", (_RESPONSES,), {"reasoning_summary": False}),
    (r"encrypted content is not supported|\binclude\W*$", (_RESPONSES,), {"encrypted_reasoning": False}),
    (r"reasoning_content\W+(is )?(unsupported|not )", (_CHAT,), {"send_reasoning": "never"}),
    (r"thinking\.type\.enabled\W+is not", (_ANTHROPIC,), {"thinking": "adaptive"}),
    (r"adaptive thinking is not|tag 'adaptive'", (_ANTHROPIC,), {"thinking": "budget"}),
    (r"thinking\S*display|support thinking|parameter\W+(reasoning|thinking)\W", _ANY, {"reasons_unasked": False}),
    (r"\bto stream\b|streaming is not|parameter\W+stream\b", _ANY, {"stream": False}),
)
_USUALLY_OFF = {"max_tokens_field": "max_tokens", "thinking": "adaptive"} | dict.fromkeys(
    ("prompt_cache_key", "cache_control", "eager_tool_input", "reasons_unasked"), False
)
"""The defaults of these quirks. Setting one to its default would change the route and not the request."""


@frozen(kw_only=True)
class Learnt(Note):
    type = "adaptation/learnt"
    endpoint: str
    said: str = field(default="", metadata=WORDING)
    dialect: str = ""
    max_output: int = 0
    quirks: JsonObject = field(factory=dict, hash=False)

    def applied_to(self, route: Route) -> Route:
        if self.dialect:
            route = evolve(route, dialect=self.dialect, other_dialect="", system_in_history=False)
        cap = min(route.max_output, self.max_output or route.max_output)
        return evolve(route, max_output=cap, quirks={**route.quirks, **self.quirks})

    def for_people(self) -> Wording:
        facts: dict[str, Any] = {"dialect": self.dialect, "max_output_tokens": self.max_output}
        facts = {name: value for name, value in facts.items() if value}
        facts |= {name: str(value).lower() for name, value in self.quirks.items()}
        changes = ", ".join(f"{name} = {value}" for name, value in facts.items())
        return Wording("adapted", f"The endpoint refused the request. Going on with {changes}.", facts, self.said)


@frozen
class _Own:
    proven: tuple[Learnt, ...] = ()
    on_trial: tuple[Learnt, ...] = ()
    answered: frozenset[str] = frozenset()
    """The endpoints that have given an answer."""


@frozen(kw_only=True)
class Adaptation(Policy[_Own]):
    name = "adaptation"
    folds = (TurnStarted, Answered, Learnt)
    enabled: bool = True

    def initial(self) -> _Own:
        return _Own()

    def fold(self, own: _Own, event: Event, state: State) -> _Own:
        match event:
            case Learnt():
                return evolve(own, on_trial=(*own.on_trial, event))
            case TurnStarted() if own.on_trial:
                return evolve(own, on_trial=())
            case Answered(interrupted=False) if state.route:
                if (endpoint := _endpoint(state.route)) in own.answered and not own.on_trial:
                    return own
                helped = tuple(each for each in own.on_trial if each.endpoint == endpoint)
                return _Own(own.proven + helped, (), own.answered | {endpoint})
            case _:
                return own

    def turn_start(self, own: _Own, at: TurnStart) -> Some[TurnStartVerdict]:
        return (self.enabled and _adjustment(own.proven, at.state)) or Pass()

    def request_failed(self, own: _Own, at: RequestFailed) -> Some[RequestFailedVerdict]:
        route, state = at.state.route, at.state
        if not self.enabled or route is None or route.dialect not in _ANY:
            return Pass()
        # Only a fallback can lack what is known: the turn began on another route.
        if known := _adjustment(own.proven + own.on_trial, state):
            return known, Retry()
        endpoint, said = _endpoint(route), at.failure.message.partition("\n")[0]
        # Going back to a dialect that failed would bury this error under that one's.
        has_moved = any(each.dialect and each.endpoint == endpoint for each in own.proven + own.on_trial)
        words = said.lower().partition(" (request id ")[0]
        for changes in _cures(at.failure, words, route, state.call, endpoint in own.answered):
            if has_moved and "dialect" in changes:
                continue
            lesson = Learnt(endpoint=endpoint, said=said, **changes)
            is_new = all(evolve(each, said=said) != lesson for each in own.on_trial)
            if is_new and (adjust := _adjustment((lesson,), state)):
                return lesson, adjust, Retry()
        return Pass()


def _endpoint(route: Route) -> str:
    return f"{route.provider}/{route.model} {route.base_url}"


def _adjustment(lessons: tuple[Learnt, ...], state: State) -> Adjust | None:
    """None if the next request follows the lessons already."""
    route, call = state.route, state.call
    for lesson in lessons:
        if route and lesson.endpoint == _endpoint(route):
            route = lesson.applied_to(route)
            if 0 < lesson.max_output < (call.max_output_tokens or 0):
                call = evolve(call, max_output_tokens=lesson.max_output)
    if (route, call) == (state.route, state.call):
        return None
    return Adjust(route=route, call=None if call == state.call else call)


def _cures(failure: Failed, said: str, route: Route, call: CallOptions, has_answered: bool) -> Iterator[JsonObject]:
    """The fields of each lesson that the error may teach, the likeliest first."""
    if failure.kind == "invalid_request":
        if route.dialect == _CHAT and re.search(r"v1/responses|responses api", said):
            yield {"dialect": _RESPONSES}
        if re.search(r"must alternate|alternat\w+ (between )?(user|roles)|successive user|role 'user' after", said):
            yield {"quirks": {"alternate_roles": True}}
        if cap := _cap_in(said, call.for_route(route).max_output_tokens or 0):
            yield {"max_output": cap}
        if len(said) < _SHORT or re.search(_UNWANTED, said):
            yield from ({"quirks": each} for each in _without_parameter(said, route, call))
    # A server that lacks an endpoint says so in any of these ways.
    is_absent = failure.kind in ("not_found", "invalid_request", "empty_response") or failure.status in (403, 501)
    if route.other_dialect and is_absent and not has_answered and not failure.rejected:
        yield {"dialect": route.other_dialect}


def _cap_in(said: str, sent: int) -> int | None:
    """A cap below the one that was sent."""
    if not re.search(_CAP_FIELD, said):
        return None
    said = re.sub(r"(?<=\d),(?=\d{3})", "", said)
    # Smaller numbers are statuses and versions, and those inside a word belong to a name.
    others = {int(each) for each in re.findall(r"(?<![\w.-])\d{4,12}(?![\w-])", said)} - {sent}
    if found := next((found for pattern in _CAPS if (found := re.search(pattern, said))), None):
        cap = int(found[1][:12]) - said[found.end() :].startswith(" (exclusive)")
    elif re.search(r"context|prompt|input|per min|quota", said):  # Its numbers are about more than the output.
        return None
    elif others:
        cap = others.pop() if len(others) == 1 else 0
    else:
        is_too_large = re.search(r"too (large|big|high|many)|exceed|out of range", said)
        cap = next((each for each in _USUAL_CAPS if is_too_large and each < sent), 0)
    return cap if 16 <= cap < sent else None


def _without_parameter(said: str, route: Route, call: CallOptions) -> Iterator[JsonObject]:
    if call.temperature is not None and "temperature" in said:
        yield {"temperature": False}
    for pattern, dialects, quirks in _PARAMETERS:
        is_news = any(route.quirks.get(name, _USUALLY_OFF.get(name)) != value for name, value in quirks.items())
        if is_news and route.dialect in dialects and re.search(pattern, said):
            yield quirks
    if call.effort and re.search(rf"effort|thinking.?level|support thinking|'{re.escape(call.effort)}' is not", said):
        listed = re.split(r"supported (?:values|levels)|valid (?:values|levels)|one of|should be", said, maxsplit=1)
        yield {"efforts": list(dict.fromkeys(re.findall(_EFFORT, "".join(listed[1:]))))}
