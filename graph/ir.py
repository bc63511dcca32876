"""The step graph: a network for one frame, with static shapes and explicit state. `ops.py` lists its ops."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]

ACTIVATION_RANGES = {"none": (-math.inf, math.inf), "relu": (0, math.inf), "relu6": (0, 6), "relu1": (-1, 1)}

CODE_LIMITS = {"int8": (-128, 127), "int16": (-32768, 32767)}


def nonzero_spans(matrix: np.ndarray) -> list[range]:
    """Find for each row, its columns from the first that is not zero to the last."""
    return [range(used[0], used[-1] + 1) if len(used) else range(0) for used in map(np.flatnonzero, matrix)]


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scales * (integer - zero_point). Several scales run along `axis`."""

    scales: np.ndarray
    zero_point: int = 0
    axis: int = 0

    @classmethod
    def per_tensor(cls, scale: float, zero_point: int) -> Quantization:
        return cls(np.array([scale], np.float32), zero_point)

    @property
    def scale(self) -> float:
        return self.scales.item()

    def quantize(self, values: np.ndarray, dtype: str = "int8") -> np.ndarray:
        """As TFLM does: divided in single precision, with halves rounded away from zero."""
        steps = (values.astype(np.float32) / np.float32(self.scale)).astype(np.float64)
        return np.clip(np.trunc(steps + np.copysign(0.5, steps)) + self.zero_point, *CODE_LIMITS[dtype]).astype(dtype)

    def dequantize(self, codes: np.ndarray) -> np.ndarray:
        return (codes.astype(np.float32) - self.zero_point) * np.float32(self.scale)


class Turn(NamedTuple):
    """A tensor's part in an unrolled loop. `position` is a turn's number, "start", or "all" for stacked results."""

    loop: str
    role: str
    position: str

    @property
    def name(self) -> str:
        return f"{self.loop}/{self.role}@{self.position}"


@dataclass(eq=False)
class Tensor:
    """A value in the graph. It is a constant if it has `data`, and equals only itself."""

    name: str
    shape: tuple[int, ...]
    dtype: str = "float32"
    quantization: Quantization | None = None
    data: np.ndarray | None = field(default=None, repr=False)
    turn: Turn | None = None
    stage: int | None = None
    """For a port that a front end feeds or reads, its stage. Any other port is a state, a control or a side output."""
    start: np.ndarray | None = field(default=None, repr=False)
    """For a state that a TFLite file hides, its first value as it is stored, unless that stands for zero."""

    @classmethod
    def constant(cls, name: str, data: np.ndarray, quantization: Quantization | None = None) -> Tensor:
        return cls(name, data.shape, data.dtype.name, quantization, data)

    def renamed(self, name: str) -> Tensor:
        """Copy it, outside any loop."""
        return replace(self, name=name, turn=None)

    @property
    def role(self) -> str:
        """Its name, or in a loop the name that it shares with its like in every turn."""
        return f"{self.turn.loop}/{self.turn.role}" if self.turn else self.name

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def zero(self) -> int:
        """What a real zero is stored as."""
        return self.quantization.zero_point if self.quantization else 0

    @property
    def values(self) -> np.ndarray:
        assert self.data is not None, f"{self.name} is not a constant"
        return self.data

    @property
    def quant(self) -> Quantization:
        assert self.quantization is not None, f"{self.name} is not quantized"
        return self.quantization

    def stored(self, values: np.ndarray) -> np.ndarray:
        """Real `values` in this tensor's type."""
        return self.quantization.quantize(values, self.dtype) if self.quantization else values.astype(np.float32)

    def real(self, stored: np.ndarray) -> np.ndarray:
        return self.quantization.dequantize(stored) if self.quantization else stored


@dataclass(eq=False)
class Node:
    """One op, with its inputs and its one output."""

    op: str
    inputs: list[Tensor]
    output: Tensor
    attributes: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.output.name

    @property
    def layer(self) -> str:
        """The name that users know it by. It is another tensor's where a file spells one layer as several ops."""
        return self.attributes.get("layer", self.name)

    @property
    def loop(self) -> str | None:
        return self.output.turn.loop if self.output.turn else None

    @property
    def stated_type(self) -> str | None:
        """For a `maximum` or `minimum` that stands for a rounding in a model that was quantized before, its type."""
        return self.attributes.get("stated_type")

    @property
    def activation(self) -> str:
        return self.attributes.get("activation", "none")

    @property
    def is_float(self) -> bool:
        return "float32" in (self.inputs[0].dtype, self.output.dtype)


class State(NamedTuple):
    """`output` is the next frame's `input`; for a node that updates it in place they are one. It starts at zero."""

    input: Tensor
    output: Tensor


@dataclass(eq=False)
class Graph:
    """`nodes` are in execution order. `inputs` and `outputs` include the ends of every state that is not hidden."""

    nodes: list[Node]
    inputs: list[Tensor]
    outputs: list[Tensor]
    states: list[State] = field(default_factory=list)

    @property
    def plain_inputs(self) -> list[Tensor]:
        paired = {state.input for state in self.states}
        return [tensor for tensor in self.inputs if tensor not in paired]

    @property
    def plain_outputs(self) -> list[Tensor]:
        paired = {state.output for state in self.states}
        return [tensor for tensor in self.outputs if tensor not in paired]

    def audio_inputs(self, stage: int = 0) -> list[Tensor]:
        """Under a front end, the ports at which a stage takes its channels, in their order."""
        return [port for port in self.inputs if port.stage == stage]

    @property
    def stage_outputs(self) -> list[Tensor]:
        """Under a front end, each stage's result."""
        return sorted((port for port in self.plain_outputs if port.stage is not None), key=lambda port: port.stage or 0)

    @property
    def is_quantized(self) -> bool:
        return any(tensor.dtype != "float32" for tensor in self.tensors() if tensor.data is None)

    def with_states_as_ports(self) -> Graph:
        """The graph whose caller carries all the state that it can see."""
        hidden = [state for state in self.states if state.input not in self.inputs]
        return Graph(self.nodes, self.inputs, self.outputs, hidden)

    def named(self, names: Collection[str]) -> list[Tensor]:
        """The inputs that have any of these names."""
        return [port for port in self.inputs if port.name in names]

    def tensors(self) -> list[Tensor]:
        used = (tensor for node in self.nodes for tensor in (*node.inputs, node.output))
        return list(dict.fromkeys([*self.inputs, *used, *self.outputs]))

    def consumers(self) -> defaultdict[Tensor, list[Node]]:
        readers: defaultdict[Tensor, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for tensor in node.inputs:
                readers[tensor].append(node)
        return readers

    def substitute(self, replacements: dict[Tensor, Tensor]) -> Graph:
        """A copy in which each key of `replacements` is its value."""

        def swap(tensors: list[Tensor] | State) -> list[Tensor]:
            return [replacements.get(tensor, tensor) for tensor in tensors]

        return Graph(
            [Node(node.op, swap(node.inputs), swap([node.output])[0], dict(node.attributes)) for node in self.nodes],
            swap(self.inputs),
            swap(self.outputs),
            [State(*swap(state)) for state in self.states],
        )
