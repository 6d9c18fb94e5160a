"""Values to and from JSON. Fields at their default are left out, and nothing is coerced on the way in."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from types import UnionType
from typing import Any, Literal, NoReturn, TypeVar, Union, get_args, get_origin

from cattrs import Converter, transform_error
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn
from returns.result import Failure, Result, Success

from fc_core.jsonvalue import MAX_DEPTH, clean_json
from fc_core.payloads import TAGS, Tagged, Unknown

T = TypeVar("T")

_converter = Converter(omit_if_default=True, unstruct_collection_overrides={tuple: list})


def to_json(value: Any) -> Any:
    """The plain lists, dicts and scalars that stand for an attrs value."""
    return _converter.unstructure(value)


def from_json(data: Any, kind: type[T]) -> Result[T, str]:
    """`kind` may also be a union of tagged classes, such as `Event`."""
    try:
        return Success(_converter.structure(data, kind))
    except Exception as error:
        problems = transform_error(error, path="", format_exception=_explain)
        return Failure("; ".join(each.removesuffix(" @ ").replace(" @ .", " at ") for each in problems))


def storable(value: T) -> T:
    """`value` as a journal would give it back. Raises ValueError now for what would otherwise fail at loading."""
    return from_json(clean_json(to_json(value), depth=2 * MAX_DEPTH), type(value)).alt(partial(_refuse, value)).unwrap()


def _refuse(value: object, problem: str) -> NoReturn:
    raise ValueError(f"the journal cannot hold this {type(value).__name__}: {problem}")


def _explain(error: BaseException, kind: type | None) -> str:
    return "is missing" if isinstance(error, KeyError) else str(error)


def _members(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def _is_tagged(kind: Any) -> bool:
    return all(
        isinstance(each, type) and get_origin(each) is None and issubclass(each, Tagged) for each in _members(kind)
    )


# Hooks are generated class by class on first use: a run meets few of them, and each costs about a millisecond.
@cache
def _writer(cls: Any) -> Callable[[Any], dict[str, Any]]:
    return make_dict_unstructure_fn(cls, _converter, _cattrs_omit_if_default=True)


@cache
def _reader(cls: Any) -> Callable[[Any, Any], Any]:
    return make_dict_structure_fn(cls, _converter)


def _write_tagged(value: Tagged) -> dict[str, Any]:
    if isinstance(value, Unknown):
        return dict(value.data)
    cls: Any = value.__class__
    return {"type": value.type, **_writer(cls)(value)}


def _tagged_reader(kind: Any) -> Callable[[Any, Any], Any]:
    members = _members(kind)

    def read(data: Any, _: Any) -> Any:
        cls: Any = TAGS.get(data["type"], Unknown)
        if not issubclass(cls, members):
            raise ValueError(f"type {data['type']!r} does not belong here")
        return Unknown(data) if cls is Unknown else _reader(cls)(data, cls)

    return read


def _exactly(name: str, wanted: type) -> Callable[[Any, Any], Any]:
    """cattrs would otherwise read None as "None" and "false" as True."""

    def read(data: Any, _: Any) -> Any:
        if type(data) is wanted:
            return data
        if type(data) is int and wanted is float:
            return float(data)
        raise ValueError(f"expected {name}, found {data!r:.60}")

    return read


def _sequence_reader(kind: Any) -> Callable[[Any, Any], Any]:
    """cattrs would otherwise read a string as a tuple of its letters."""
    item = get_args(kind)[0]
    read_item = _converter.get_structure_hook(item)

    def read(data: Any, _: Any) -> Any:
        if not isinstance(data, (list, tuple)):
            raise ValueError(f"expected a list, found {data!r:.60}")
        return tuple([read_item(each, item) for each in data])

    return read


def _read_literal(data: Any, kind: Any) -> Any:
    if data not in kind.__args__:
        raise ValueError(f"expected one of {', '.join(map(str, get_args(kind)))}, found {data!r:.60}")
    return data


def _is_literal(kind: object) -> bool:
    return get_origin(kind) is Literal


def _is_sequence(kind: object) -> bool:
    return get_origin(kind) is tuple and get_args(kind)[1:] == (...,)


def _is_json_object(kind: Any) -> bool:
    return get_origin(kind) is Mapping and get_args(kind) == (str, Any)


_converter.register_structure_hook(str, _exactly("text", str))
_converter.register_structure_hook(int, _exactly("a whole number", int))
_converter.register_structure_hook(bool, _exactly("true or false", bool))
_converter.register_structure_hook(float, _exactly("a number", float))
_converter.register_structure_hook_func(_is_literal, _read_literal)
_converter.register_structure_hook_func(_is_json_object, _exactly("an object", dict))
_converter.register_unstructure_hook_func(_is_json_object, dict)
_converter.register_structure_hook_factory(_is_sequence, _sequence_reader)
_converter.register_structure_hook_factory(_is_tagged, _tagged_reader)
_converter.register_unstructure_hook_func(_is_tagged, _write_tagged)
