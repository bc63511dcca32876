"""A function in the user's own code that builds their torch model."""

import copy
import importlib
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.errors import InputError


@dataclass(frozen=True)
class Factory:
    """`module` is a dotted name, or the path of a `.py` file."""

    module: str
    function: str
    made: Any = field(default=None, compare=False, repr=False)
    """What the function would return, for a model that the caller holds in memory."""
    built: Any = field(default=None, compare=False, repr=False)
    """Its models by width, once they must not be built again, as when they are being trained."""

    @classmethod
    def of(cls, made: Any) -> Factory:
        """Stand for a torch module, or a tuple of it and its example inputs."""
        return cls("", type(made[0] if isinstance(made, tuple) else made).__name__, made)

    @classmethod
    def parse(cls, text: str) -> Factory | None:
        found = re.fullmatch(r"([\w.]+|.+\.py):(\w+)", text)
        return cls(found[1], found[2]) if found else None

    def __str__(self) -> str:
        return f"{self.module}:{self.function}" if self.module else self.function

    def load(self) -> Any:
        """It runs the user's module, which may import its neighbours."""
        if self.made is not None:
            # A copy, since the caller's own must keep its mode and its device.
            return lambda: copy.deepcopy(self.made)
        path = Path(self.module)
        is_file = path.suffix == ".py"
        if (folder := str((path.parent if is_file else Path()).absolute())) not in sys.path:
            sys.path.insert(0, folder)
        try:
            return getattr(importlib.import_module(path.stem if is_file else self.module), self.function)
        except Exception as error:
            raise InputError(f"cannot load {self}: {type(error).__name__}: {error}") from error
