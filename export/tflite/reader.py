"""Reads a TFLite file, float or quantized, into a step graph."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...core.formats import parse_json
from ...core.limits import MOST_MODEL_BYTES, MOST_NODES, MOST_TENSOR_VALUES
from ...graph.ir import CODE_LIMITS, Graph, Node, Quantization, State, Tensor
from ...graph.passes.cleaning import drop_unused
from ..unsupported import UnsupportedError, expect, refusal
from ..variant import METADATA_KEY, Description, Variant
from .checks import check_node, is_usable
from .choices import CHOICES, join_casts
from .islands import tabulate_islands
from .layers import LAYERS
from .moves import MOVES
from .operator import Operator
from .quirks import name_spelt_layers
from .recurrent import RECURRENT
from .schema import TENSOR_TYPES, operator_name, schema
from .variables import with_variables_as_states
from .weights import expand_weights

LOWERINGS = LAYERS | RECURRENT | MOVES | CHOICES
TYPE_NAMES = {code: name for name, code in TENSOR_TYPES.items()}
CONSTANT_TYPES = ("float32", "int8", "int16", "int32", "int64")
# Operands that only say what the output's declared shape says too, so that the nodes that compute them are dead.
SHAPE_OPERANDS = {"RESHAPE": 1, "EXPAND_DIMS": 1, "BROADCAST_TO": 1, "TRANSPOSE_CONV": 0}
# What reading past the end of a buffer, or a field of the wrong kind, raises in flatbuffers and numpy.
MALFORMED = (struct.error, ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


def read_tflite_file(path: Path) -> Variant:
    """Read a TFLite file, within the limit of size."""
    if path.stat().st_size > MOST_MODEL_BYTES:
        raise InputError(f"{path} is over the limit of {MOST_MODEL_BYTES >> 20} MiB for a model")
    return read_tflite(path.read_bytes(), str(path))


def read_tflite(content: bytes, origin: str = "the model") -> Variant:
    """Read a TFLite model. `origin` names it in errors."""
    if content[4:8] != b"TFL3":
        raise InputError(f"{origin} is not a TFLite file")
    with _damage_reported(origin):
        model = _unpack(content, origin)
        expand_weights(model)
        operators, inputs, outputs = _subgraph(model, 0, origin)
        operators, variables = with_variables_as_states(
            operators, inputs + outputs, lambda number: _subgraph(model, number, origin)[0]
        )
        description = read_description(content, origin)
        # What Stapes calibrated is compiled as it stands, with its float ports.
        is_ours = description is not None and (description.front_end or description.precision) is not None
        port_types = {} if is_ours else _adapt_ports(operators, inputs, outputs)
        results = [*outputs, *(new for _, new in variables)]
        operators = join_casts(_live(operators, results), results)
        if not is_ours:
            tabulate_islands(operators, results)
        graph = _lower(operators, Graph([], inputs, outputs, variables), origin)
        if description is None:
            return Variant(graph, port_types=port_types)
        for node in graph.nodes:
            node.output.turn = description.turn_of(node.name)
            if node.op in ("maximum", "minimum") and (stated := description.stated_type_of(node.name)):
                node.attributes["stated_type"] = stated
        pasts, news = ({tensor.name: tensor for tensor in ports} for ports in (inputs, outputs))
        name_spelt_layers(graph)
        graph.states += [State(pasts[past], news[new]) for past, new in description.states]
        description.mark_stages(graph)
        if description.front_end and description.front_end.has_float_ports:
            graph = _with_float_ports(graph, {each.name for each in description.front_end.side_outputs})
        if any(state.input.nbytes != state.output.nbytes for state in graph.states):
            raise ValueError("a state changes size")
    return Variant(
        graph,
        description.width,
        description.front_end,
        port_types,
        description.precision,
        description.wiring,
        description.starts,
    )


def _with_float_ports(graph: Graph, side_outputs: set[str]) -> Graph:
    """A user's quantized file has integer ports, where the frame loop has floats."""
    ports = [port for port in graph.inputs + graph.outputs if port.stage is not None or port.name in side_outputs]
    floats = {port: Tensor(port.name, port.shape, stage=port.stage) for port in ports if port.quantization}
    before, after = ([port for port in side if port in floats] for side in (graph.inputs, graph.outputs))
    for port in floats:
        port.name, port.stage = f"{port.name}:codes", None
    nodes = [Node("requantize", [floats[port]], port) for port in before] + graph.nodes
    nodes += [Node("requantize", [port], floats[port]) for port in after]
    inputs, outputs = ([floats.get(port, port) for port in side] for side in (graph.inputs, graph.outputs))
    return Graph(nodes, inputs, outputs, graph.states)


def read_description(content: bytes, origin: str = "the model") -> Description | None:
    """Read the description that Stapes put in a file, if there is one."""
    root = schema.Model.GetRootAs(content)
    for entry in map(root.Metadata, range(root.MetadataLength())):
        if entry.Name() == METADATA_KEY.encode():
            return parse_json(Description, root.Buffers(entry.Buffer()).DataAsNumpy().tobytes(), origin)
    return None


def signature_names(content: bytes) -> dict[str, str]:
    """Find the names that a converter was given for the ports, by the names that it made up."""
    root = schema.Model.GetRootAs(content)
    if root.SignatureDefsLength() != 1:
        return {}
    signature, body = root.SignatureDefs(0), root.Subgraphs(0)
    ports = [
        *map(signature.Inputs, range(signature.InputsLength())),
        *map(signature.Outputs, range(signature.OutputsLength())),
    ]
    names = {
        body.Tensors(port.TensorIndex()).Name().decode(errors="replace"): port.Name().decode(errors="replace")
        for port in ports
    }
    return names if len(set(names.values())) == len(names) else {}


@contextmanager
def _damage_reported(origin: str) -> Iterator[None]:
    try:
        yield
    except MALFORMED as error:
        raise InputError(f"{origin} is damaged or cut short") from error


def _unpack(content: bytes, origin: str) -> Any:
    root = schema.Model.GetRootAs(content)
    body = root.Subgraphs(0)
    if max(body.OperatorsLength(), body.TensorsLength() // 8, root.BuffersLength() // 8) > MOST_NODES:
        raise InputError(f"{origin} is damaged, or over the limit of {MOST_NODES} operators")
    return schema.ModelT.InitFromObj(root)


def _subgraph(model: Any, number: int, origin: str) -> tuple[list[Operator], list[Tensor], list[Tensor]]:
    """Its operators, inputs and outputs."""
    body = model.subgraphs[number]
    tensors = _tensors(model, body, origin)
    inputs, outputs = (
        [tensors[index] for index in ([] if ports is None else ports)] for ports in (body.inputs, body.outputs)
    )
    return [_operator(model, each, tensors) for each in body.operators or []], inputs, outputs


def _tensors(model: Any, body: Any, origin: str) -> list[Tensor]:
    tensors, names = [], set[str]()
    for index, entry in enumerate(body.tensors):
        name = (entry.name or b"").decode(errors="replace") or f"tensor_{index}"
        name = f"{name}_{index}" if name in names else name
        names.add(name)
        shape = () if entry.shape is None else tuple(entry.shape.tolist())
        if min(shape, default=0) < 0 or math.prod(shape) > MOST_TENSOR_VALUES:
            raise InputError(
                f"{origin}: {name!r} has the shape {list(shape)}; the limit is {MOST_TENSOR_VALUES} values"
            )
        tensor = Tensor(name, shape, TYPE_NAMES[entry.type])
        data, quantization = model.buffers[entry.buffer].data, entry.quantization
        if data is not None and len(data) and tensor.dtype in CONSTANT_TYPES and entry.sparsity is None:
            tensor.data = np.frombuffer(data.tobytes(), tensor.dtype).reshape(shape)
        if (
            tensor.dtype != "float32"
            and quantization is not None
            and quantization.scale is not None
            and len(quantization.scale)
        ):
            zero_points = [0] if quantization.zeroPoint is None else quantization.zeroPoint.tolist()
            tensor.quantization = Quantization(
                quantization.scale, max(zero_points, key=abs), quantization.quantizedDimension
            )
        tensors.append(tensor)
    return tensors


def _operator(model: Any, entry: Any, tensors: list[Tensor]) -> Operator:
    kind = operator_name(model, entry)
    operands = [tensors[index] if index >= 0 else None for index in ([] if entry.inputs is None else entry.inputs)]
    if SHAPE_OPERANDS.get(kind, len(operands)) < len(operands):
        operands[SHAPE_OPERANDS[kind]] = None
    return Operator(
        kind,
        operands,
        [tensors[index] for index in ([] if entry.outputs is None else entry.outputs)],
        entry.builtinOptions,
    )


def _adapt_ports(operators: list[Operator], inputs: list[Tensor], outputs: list[Tensor]) -> dict[str, str]:
    """Converters often give an integer network float or uint8 ports. Returns those, after making them integer."""
    port_types = {}
    for port in (*inputs, *outputs):
        if port.dtype == "uint8" and port.quantization is not None:
            port_types[port.name], port.dtype = port.dtype, "int8"
            port.quantization = replace(port.quantization, zero_point=port.quantization.zero_point - 128)
    for op in [op for op in operators if op.kind in ("QUANTIZE", "DEQUANTIZE")]:
        ports, outside, inside = (
            (inputs, op.input(), op.output) if op.kind == "QUANTIZE" else (outputs, op.output, op.input())
        )
        is_alone = not any(outside in other.operands for other in operators if other is not op)
        if outside.dtype == "float32" and outside in ports and is_alone and inside not in (*inputs, *outputs):
            ports[ports.index(outside)], inside.name = inside, outside.name
            port_types[outside.name] = outside.dtype
            operators.remove(op)
    return port_types


def _live(operators: list[Operator], outputs: list[Tensor]) -> list[Operator]:
    needed: set[Tensor | None] = set(outputs)
    live = []
    for op in reversed(operators):
        if not op.outputs or needed.intersection(op.outputs):
            needed.update(op.operands)
            live.append(op)
    return live[::-1]


def _lower(operators: list[Operator], graph: Graph, origin: str) -> Graph:
    """`graph` has the ports and the variables."""
    inputs, outputs = graph.inputs, graph.outputs
    if not inputs or not outputs:
        raise InputError(f"{origin} has no inputs or no outputs")
    computed = (*inputs, *(tensor for op in operators for tensor in op.outputs))
    is_quantized = any(tensor.dtype in CODE_LIMITS for tensor in computed)
    problems, known = [], {*inputs, *(past for past, _ in graph.states)}
    for op in operators:
        try:
            expect(op.kind in LOWERINGS, "not supported")
            if (result := LOWERINGS[op.kind](op)) is not None:
                op.finish(result)
            known.update(state.input for state in op.hidden_states)
            for node in op.nodes:
                check_node(node, known, is_quantized)
                known.add(node.output)
        except (UnsupportedError, *MALFORMED) as error:
            reason = error if isinstance(error, UnsupportedError) else "its operands or options are malformed"
            problems.append(f"{op.kind} {op.output.name!r}: {reason}" if op.outputs else f"{op.kind}: {reason}")
        known.update(op.outputs)
        graph.nodes += op.nodes
        graph.states += op.hidden_states
    if problems:
        raise refusal(origin, "compile", problems)
    if any((past.size, past.dtype) != (new.size, new.dtype) for past, new in graph.states):
        raise ValueError("a variable changes size")
    for port in (
        *inputs,
        *outputs,
        *(end for state in graph.states for end in state if state.input is not state.output),
    ):
        if not (port in known and port.data is None and is_usable(port)):
            raise InputError(
                f"{origin}: the port {port.name!r} is constant, empty, never computed or of no usable type"
            )
    return drop_unused(graph)
