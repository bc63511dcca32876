"""The errors that reach users as one line, each with its exit status."""

import difflib
from collections.abc import Iterable, Sequence


class StapesError(Exception):
    exit_status = 2


class InputError(StapesError):
    """The user's file, setting or argument cannot be used."""


class ToolError(StapesError):
    """A compiler, an emulator or the firmware is missing or failed."""

    exit_status = 3


def some_of(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    choices = sorted(known)
    close = difflib.get_close_matches(name.lower(), choices, n=1) or difflib.get_close_matches(name, choices, n=1)
    hint = f"did you mean '{close[0]}'?" if close else f"choose from {some_of(choices, 20)}"
    return InputError(f"unknown {kind} '{name}': {hint}")
