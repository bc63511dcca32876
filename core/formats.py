"""Reads Stapes's JSON and TOML formats into their models, with one-line errors."""

import difflib
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from .errors import InputError

Model = TypeVar("Model", bound=BaseModel)


def parse_json(model: type[Model], text: str | bytes, origin: Path | str) -> Model:
    with _explained(model, origin):
        return model.model_validate_json(text)


def parse_fields(model: type[Model], fields: dict[str, Any], origin: Path | str) -> Model:
    with _explained(model, origin):
        return model.model_validate(fields)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error


@contextmanager
def _explained(model: type[BaseModel], origin: Path | str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and the spelling is the cause.
        problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        key, reason = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            close = difflib.get_close_matches(key, model.model_fields, n=1)
            reason = f"unknown key; did you mean '{close[0]}'?" if close else "unknown key"
        elif key == "format" and not isinstance(problem["input"], int):
            reason = f"{problem['input']!r} is not a whole number; write it without quotes"
        elif key == "format":
            reason = f"this release of Stapes cannot read format {problem['input']!r}; upgrade Stapes"
        raise InputError(f"{origin}: {key}: {reason}" if key else f"{origin}: {reason}") from error
