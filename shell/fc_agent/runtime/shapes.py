"""A Python type as a model meets it: a JSON Schema to show, and a way from the JSON that comes back to a value.

JSON's own types and plain records are read here. All else is pydantic's, which is imported only when a type needs it.
"""

import dataclasses
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum
from pathlib import PurePath
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    NotRequired,
    Required,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

import attrs
import cattrs
import orjson

from fc_core.jsonvalue import JsonObject, clean_json
from fc_core.patterns import Searcher, UndecidedError
from fc_core.policies.arguments import validator_for
from fc_core.policies.schemas import objects_in, with_refs

NO_DEFAULT: Any = inspect.Parameter.empty
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}
_SEQUENCES = {list: list, set: set, frozenset: frozenset, Sequence: list, tuple: tuple}


class Shape(NamedTuple):
    schema: JsonObject
    parse: Callable[[Any], Any]
    """Takes JSON that fits the schema. Raises `Misfit` for what the type refuses all the same."""


class Misfit(ValueError):
    def __init__(self, problem: str, path: Sequence[object] = ()) -> None:
        super().__init__(f"{'.'.join(map(str, path))}: {problem}" if path else problem)
        self.problem, self.path = problem, path


class Member(NamedTuple):
    """A function's parameter, or a record's field."""

    kind: Any
    default: Any = NO_DEFAULT


def shape_of(kind: Any) -> Shape:
    """Raises `TypeError` for a type that JSON cannot hold."""
    reader = _Reader()
    return reader.finished(reader.shape(kind))


def shape_of_members(members: Mapping[str, Member]) -> Shape:
    """An object, which is parsed to a dict."""
    reader = _Reader()
    return reader.finished(reader.record(members, dict))


def json_text(value: Any) -> str:
    """Whatever a tool returns. What has no spelling in JSON is given as its `str`."""
    plain = cattrs.unstructure(value)
    try:
        return orjson.dumps(plain, default=_plain, option=orjson.OPT_NON_STR_KEYS).decode()
    except TypeError:
        return str(plain)


def _plain(value: Any) -> Any:
    if serializer := getattr(type(value), "__pydantic_serializer__", None):
        return serializer.to_python(value, mode="json", fallback=_plain)
    if attrs.has(type(value)):
        return cattrs.unstructure(value)
    return list(value) if isinstance(value, set | frozenset) else str(value)


class _Reader:
    """Gathers the definitions of the types that contain themselves. Others are spelt out where they are used."""

    def __init__(self) -> None:
        self._definitions: dict[str, Any] = {}
        self._records: dict[type, Shape] = {}
        self._open: dict[type, str] = {}
        """The records that are being read, each with its name among the definitions once it has met itself."""

    def finished(self, shape: Shape) -> Shape:
        schema = clean_json({**shape.schema, **({"$defs": self._definitions} if self._definitions else {})})
        if problem := validator_for(schema).swap().value_or(None):
            raise TypeError(problem)
        return Shape(schema, shape.parse)

    def shape(self, kind: Any) -> Shape:
        origin, arguments = get_origin(kind) or kind, get_args(kind)
        if origin is Annotated:
            notes = " ".join(each for each in arguments[1:] if isinstance(each, str))
            is_constrained = any(map(_means_something_to_pydantic, arguments[1:]))
            schema, parse = self._by_pydantic(kind) if is_constrained else self.shape(arguments[0])
            return Shape({**schema, "description": notes} if notes else schema, parse)
        if origin in (Required, NotRequired):
            return self.shape(arguments[0])
        if kind is Any:
            return Shape({}, lambda value: value)
        if kind is None or kind in _SCALARS:
            return Shape({"type": _SCALARS[kind or NoneType]}, kind if kind in (int, float) else lambda value: value)
        if origin in (Union, UnionType):
            return self._union(arguments)
        if origin is Literal or (isinstance(kind, type) and issubclass(kind, Enum)):
            return _choice(arguments if origin is Literal else list(kind))
        if origin in _SEQUENCES and (origin is not tuple or arguments[1:] == (...,)):
            item, make = self.shape(arguments[0] if arguments else Any), _SEQUENCES[origin]
            return Shape(
                {"type": "array", "items": item.schema},
                lambda items: make(_within(index, item.parse, each) for index, each in enumerate(items)),
            )
        if origin in (dict, Mapping):
            key, value = map(self.shape, arguments or (Any, Any))
            return Shape(
                {"type": "object", "additionalProperties": value.schema if arguments else True},
                lambda items: {_within(k, key.parse, k): _within(k, value.parse, v) for k, v in items.items()},
            )
        if isinstance(kind, type) and issubclass(kind, PurePath):
            return Shape({"type": "string"}, kind)
        if isinstance(kind, type) and (members := _members_of(kind)) is not None:
            return self._class(kind, members)
        return self._by_pydantic(kind)

    def record(self, members: Mapping[str, Member], make: Callable[..., Any]) -> Shape:
        shapes, required, fillers = {}, [], {}
        for name, (kind, default) in members.items():
            if _is_pydantic_field(default):  # `amount: int = Field(gt=0)`
                shapes[name] = self.shape(Annotated[kind, default])
                if default.is_required():
                    required.append(name)
                else:
                    fillers[name] = default
            else:
                shapes[name] = self.shape(kind)
                required += [name] if default is NO_DEFAULT else []

        def parse(given: JsonObject) -> Any:
            filled = {name: each.get_default(call_default_factory=True) for name, each in fillers.items()}
            return make(**filled | {name: _within(name, shapes[name].parse, each) for name, each in given.items()})

        properties = {name: each.schema for name, each in shapes.items()}
        schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
        return Shape(schema, lambda given: _within(None, parse, given))

    def _class(self, kind: type, members: Mapping[str, Member]) -> Shape:
        if kind in self._open:
            name = self._open[kind] = self._open[kind] or self._define(kind.__name__)
            return Shape({"$ref": f"#/$defs/{name}"}, lambda value: self._records[kind].parse(value))
        if kind not in self._records:
            self._open[kind] = ""
            self._records[kind] = self.record(members, kind)
            if name := self._open.pop(kind):
                self._definitions[name] = self._records[kind].schema
        return self._records[kind]

    def _define(self, name: str) -> str:
        while name in self._definitions:
            name += "_"
        self._definitions[name] = None
        return name

    def _union(self, kinds: Sequence[Any]) -> Shape:
        shapes = [self.shape(each) for each in kinds]

        def parse(value: Any) -> Any:
            """As the first member that takes it. A scalar that is of a member's very type stays as it is."""
            if type(value) in _SCALARS and type(value) in kinds:
                return value
            misfit = Misfit("it is none of the allowed types")
            for schema, parse_member in shapes:
                fits = validator_for({"allOf": [schema], "$defs": self._definitions}).unwrap()
                if fits(value).swap().value_or(None) is None:
                    try:
                        return _within(None, parse_member, value)
                    except Misfit as error:
                        misfit = error
            raise misfit

        return Shape({"anyOf": [each.schema for each in shapes]}, parse)

    def _by_pydantic(self, kind: Any) -> Shape:
        import pydantic

        try:
            adapter = pydantic.TypeAdapter[Any](kind)
            schema = adapter.json_schema(ref_template="{model}")
        except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
            raise TypeError(f"JSON cannot hold {kind!r}: {error.message.partition('. ')[0]}") from error
        own, names = schema.pop("$defs", {}), {}

        def spelt_out(name: str, inside: tuple[str, ...] = ()) -> JsonObject:
            if name not in inside:
                body: JsonObject = with_refs(own[name], lambda inner: spelt_out(inner, (*inside, name)))
                return body
            if name not in names:
                names[name] = self._define(name)
                self._definitions[names[name]] = spelt_out(name)
            return {"$ref": f"#/$defs/{names[name]}"}

        def parse(value: Any) -> Any:
            try:
                return adapter.validate_json(orjson.dumps(value))  # As JSON, so that a strict model takes a date.
            except pydantic.ValidationError as error:
                first, *others = error.errors()
                rest = [str(Misfit(each["msg"], each["loc"])) for each in others[:4]]
                raise Misfit("; ".join([first["msg"], *rest]), first["loc"]) from None

        return Shape(with_refs(schema, spelt_out), parse)


def _choice(options: Sequence[Any]) -> Shape:
    values = [each.value if isinstance(each, Enum) else each for each in options]
    if strangers := [each for each in values if type(each) not in _SCALARS]:
        raise TypeError(f"JSON cannot hold the choice {strangers[0]!r}")
    types = {_SCALARS[type(each)] for each in values}
    schema = ({"type": types.pop()} if len(types) == 1 else {}) | {"enum": values}
    return Shape(schema, lambda value: options[values.index(value)])


def _within(step: object, parse: Callable[[Any], Any], value: Any) -> Any:
    """Adds `step` to the path of what goes wrong. A `ValueError` is how a class refuses its values."""
    try:
        return parse(value)
    except ValueError as error:
        problem, path = (error.problem, error.path) if isinstance(error, Misfit) else (str(error), ())
        raise Misfit(problem, path if step is None else (step, *path)) from None


def _members_of(kind: type) -> dict[str, Member] | None:
    """None unless it is a plain record."""
    if hasattr(kind, "__pydantic_validator__"):
        return None
    if is_typeddict(kind):
        hints = hints_of(kind)
        # Under `from __future__ import annotations`, the class itself does not see `Required` and `NotRequired`.
        marked = {mark: {name for name in hints if get_origin(hints[name]) is mark} for mark in (Required, NotRequired)}
        required = (vars(kind)["__required_keys__"] | marked[Required]) - marked[NotRequired]
        return {name: Member(hint, NO_DEFAULT if name in required else None) for name, hint in hints.items()}
    if not (attrs.has(kind) or dataclasses.is_dataclass(kind)):
        return None
    hints = hints_of(kind)
    if attrs.has(kind):
        hints = {each.alias: hints.get(each.name, each.type or Any) for each in attrs.fields(kind)}
    hints = {name: hint.type if isinstance(hint, dataclasses.InitVar) else hint for name, hint in hints.items()}
    parameters = inspect.signature(kind).parameters
    return {name: Member(hints.get(name, Any), each.default) for name, each in parameters.items()}


def hints_of(owner: Any) -> dict[str, Any]:
    try:
        return get_type_hints(
            owner, localns={owner.__name__: owner} if isinstance(owner, type) else None, include_extras=True
        )
    except NameError as error:
        raise TypeError(f"{error}. A type that is named in quotes must be defined at the top of its module") from None


def _is_pydantic_field(value: object) -> bool:
    return type(value).__name__ == "FieldInfo" and _means_something_to_pydantic(value)


def _means_something_to_pydantic(note: object) -> bool:
    modules = {each.__module__.partition(".")[0] for each in type(note).__mro__}
    return bool(modules & {"pydantic", "annotated_types"}) or hasattr(note, "__get_pydantic_core_schema__")


class _MatchedKeys(str):
    """A pattern that only lists the keys which another one fits. In messages it reads as that other one."""

    original: str

    def __repr__(self) -> str:
        return repr(self.original)


def _with_bounded_patterns(checker: Any, schema: JsonObject, value: Any) -> tuple[Any, JsonObject]:
    """A checker and a schema for this one value, with which jsonschema gives `re` none of the schema's patterns.

    `pattern` is a keyword that can be replaced. Three keywords read `patternProperties`, so those are settled first.
    """
    import jsonschema

    if b'"pattern' not in (spelling := orjson.dumps(schema, default=dict)):
        return checker, schema
    searcher, copy = Searcher(), orjson.loads(spelling)
    keys = sorted({key for each in objects_in(value) for key in each})

    def pattern(_: object, wanted: str, text: object, __: object) -> Iterator[jsonschema.ValidationError]:
        if isinstance(text, str) and not searcher.finds(wanted, text):
            yield jsonschema.ValidationError(f"{text!r:.100} does not match {wanted!r}")

    def settled(number: int, wanted: str) -> str:
        fitting = "|".join(re.escape(key) + r"\Z" for key in keys if searcher.finds(wanted, key))
        listed = _MatchedKeys(f"(?#{number})^(?:{fitting or '(?!)'})")  # Two patterns may fit the same keys.
        listed.original = wanted
        return listed

    for each in list(objects_in(copy)):
        if isinstance(dialect := each.get("$schema"), str) and "//json-schema.org/" in dialect:
            del each["$schema"]  # It would bring the library's own checker back.
        rules = each.get("patternProperties")
        if isinstance(rules, dict) and all(isinstance(rule, dict | bool) for rule in rules.values()):
            each["patternProperties"] = {settled(number, wanted): rules[wanted] for number, wanted in enumerate(rules)}
    return jsonschema.validators.extend(checker, {"pattern": pattern}), copy  # type: ignore[no-untyped-call]


def shape_of_schema(schema: JsonObject) -> Shape:
    """For a result that has no Python type. The machine's check knows no keyword after draft 7; this knows all."""
    import jsonschema
    from referencing import Registry

    checker = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        checker.check_schema(dict(schema))
    except jsonschema.SchemaError as error:
        raise ValueError(f"{error.json_path}: {error.message:.200}") from None

    def parse(value: Any) -> Any:
        try:
            bounded, rules = _with_bounded_patterns(checker, schema, value)
            # With an empty registry, nothing is ever downloaded for a `$ref`.
            errors = bounded(rules, registry=Registry(), format_checker=checker.FORMAT_CHECKER).iter_errors(value)
            error = jsonschema.exceptions.best_match(errors)
        except UndecidedError as undecided:
            raise Misfit(f"It could not be checked: {undecided}") from None
        if error:
            raise Misfit(f"{error.message:.300}", tuple(error.absolute_path))
        return value

    return Shape(schema, parse)
