"""Clocks, rates, times and shares as people write them."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field


def _with_units(scales: dict[str, float]) -> BeforeValidator:
    def parse(given: Any) -> Any:
        found = re.fullmatch(r"\s*(\d*\.?\d+)\s*([a-z%]+)\s*", given.lower()) if isinstance(given, str) else None
        return round(float(found[1]) * scales[found[2]], 9) if found and found[2] in scales else given

    return BeforeValidator(parse)


Megahertz = Annotated[float, Field(gt=0, le=10_000), _with_units({"hz": 1e-6, "khz": 1e-3, "mhz": 1, "ghz": 1e3})]
Hertz = Annotated[int, _with_units({"hz": 1, "k": 1e3, "khz": 1e3})]
Milliseconds = Annotated[float, Field(ge=0), _with_units({"us": 1e-3, "ms": 1, "s": 1e3})]
Fraction = Annotated[float, Field(gt=0, le=1), _with_units({"%": 0.01})]
