"""A method's options: the fields of its class that have a type and a default."""

import json
import math
from functools import cache
from typing import Any, ClassVar, get_origin, get_type_hints

from pydantic import PydanticSchemaGenerationError, TypeAdapter, ValidationError

from uqbench.messages.errors import BadInput, unknown
from uqbench.messages.validation import canonical_key, explain

NOT_OPTIONS = frozenset(
    {
        "name", "paper", "note", "cost", "needs", "lacks", "requires", "recipe", "borrows_network",
        "optional_splits", "published_grid", "networks_option", "scoring_options",
        "unfitted_options",
    }
)  # fmt: skip


@cache
def option_types(method: type) -> dict[str, TypeAdapter[Any]]:
    types = {}
    for name, hint in get_type_hints(method, include_extras=True).items():
        if name.startswith("_") or name in NOT_OPTIONS or get_origin(hint) is ClassVar:
            continue
        if not hasattr(method, name):
            continue  # without a default it declares fitted state
        try:
            types[name] = TypeAdapter(hint)
        except PydanticSchemaGenerationError:
            continue  # so does a type that no suite could hold, such as `Tensor | None`
    return types


def resolve_options(method: type, given: dict[str, Any], where: str) -> dict[str, Any]:
    """Every option's value: the given one, checked, or the default."""
    types = option_types(method)
    names = {canonical_key(name): name for name in types}
    values = {name: getattr(method, name) for name in types}
    for key, value in given.items():
        if canonical_key(key) not in names:
            raise unknown(f"option of {where}:", key, types)
        values[names[canonical_key(key)]] = value
    for name, value in values.items():
        if isinstance(value, float) and not math.isfinite(value):
            raise BadInput(f"The option {name!r} of {where} must be finite, not {value}.")
        try:
            # As JSON, strict typing still takes 1 for 1.0 and a list for a tuple.
            values[name] = types[name].validate_json(json.dumps(value, default=str), strict=True)
        except ValidationError as error:
            raise explain(error, f"The option {name!r} of {where}") from None
    return values


def plain_options(method: object) -> dict[str, Any]:
    """An instance's options, as JSON would hold them."""
    kind: type = type(method)
    types = option_types(kind)
    return {name: types[name].dump_python(getattr(method, name), mode="json") for name in types}
