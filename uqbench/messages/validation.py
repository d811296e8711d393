"""Checking what users type against pydantic models, with messages that say what to change."""

from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from uqbench.messages.errors import BadInput, unknown

AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


def listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


Names = Annotated[list[str], BeforeValidator(listed)]


def joined_models(models: Iterable[type[BaseModel]]) -> type[BaseModel]:
    """A base class with the fields of them all."""
    bases = tuple(model for model in models if model.model_fields)
    return type("Joined", bases[::-1], {"__module__": __name__})


def canonical_key(key: str) -> str:
    return key.strip().lower().replace("-", "_")


class Settings(BaseModel):
    """A table of a suite: strict types, and no keys but its own, in any letter case."""

    model_config = ConfigDict(
        strict=True, allow_inf_nan=False, validate_default=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        known: dict[str, Any] = {}
        for typed, value in values.items():
            key = canonical_key(typed)
            if key in known:
                raise BadInput(f"The key {key!r} is given twice.")
            if key not in cls.model_fields and cls.model_config.get("extra") != "allow":
                raise unknown("key", typed, cls.model_fields)
            known[key] = value
        return known

    @classmethod
    def parse(cls, values: object, where: str) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise explain(error, where) from None


def explain(error: ValidationError, where: str) -> BadInput:
    """The first fault as one sentence, with the path of keys that leads to it."""
    fault = error.errors()[0]
    # Past the keys, pydantic appends the branch of a union that it tried.
    keys = [
        str(key)
        for key in fault["loc"]
        if not (isinstance(key, str) and key.startswith(("constrained-", "list[", "literal[")))
        and key not in ("int", "float", "str", "bool")
    ]
    place = f"{where}, {'.'.join(keys)}" if keys else where
    if fault["type"] == "value_error":
        return BadInput(f"{place}: {fault['ctx']['error']}")
    if fault["type"] == "missing":
        return BadInput(f"{place}: this key is required.")
    return BadInput(f"{place}: {fault['msg']}, not {fault['input']!r}.")
