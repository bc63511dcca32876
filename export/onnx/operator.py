"""One ONNX node while it is being lowered to step-graph nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...graph.building.arithmetic import pointwise
from ...graph.building.builder import Builder, Places
from ..unsupported import UnsupportedError


class Value(NamedTuple):
    """`sample` is what ONNX Runtime computes for one input. Without `places`, it is the same for every input."""

    sample: Any
    places: Places | None = None
    maker: OnnxOperator | None = None
    name: str = ""


@dataclass(frozen=True)
class OnnxOperator:
    """A node's operands and attributes, and the builder that takes its lowering."""

    builder: Builder
    kind: str
    opset: int
    operands: list[Value | None]
    attributes: dict[str, Any]
    result_shape: tuple[int, ...] = ()
    stated_type: str | None = None
    """For a Clip that stands for a rounding, the type that it rounded to."""

    @property
    def computed(self) -> list[int]:
        """The numbers of the operands that depend on an input."""
        return [at for at, each in enumerate(self.operands) if each and each.places is not None]

    def has(self, index: int) -> bool:
        return index < len(self.operands) and self.operands[index] is not None

    def is_constant(self, index: int) -> bool:
        return self.operand(index).places is None

    def maker(self, index: int) -> OnnxOperator | None:
        return self.operand(index).maker

    def sample(self, index: int) -> Any:
        return self.operand(index).sample

    def input(self, index: int = 0) -> Places:
        value = self.operand(index)
        return self.builder.constant(value.sample) if value.places is None else value.places

    def constant(self, index: int) -> np.ndarray:
        if not self.is_constant(index):
            raise UnsupportedError(f"input {index} must be a constant")
        return self.operand(index).sample

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def apply(self, op: str, *operands: Places | float, **attributes: Any) -> Places:
        places = (self.builder.constant(each) if isinstance(each, float | int) else each for each in operands)
        return pointwise(self.builder, op, *places, **attributes)

    def odd_polynomial(self, x: Places, terms: Sequence[float] | np.ndarray) -> Places:
        """terms[0] x + terms[1] x^3 + ..."""
        square, result = self.apply("mul", x, x), terms[-1]
        for term in terms[-2::-1]:
            result = self.apply("add", self.apply("mul", square, result), term)
        return self.apply("mul", x, result)

    def operand(self, index: int) -> Value:
        if (value := self.operands[index] if self.has(index) else None) is None:
            raise UnsupportedError(f"input {index} is missing")
        return value
