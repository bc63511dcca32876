"""Lowers the TFLite operators that keep a state in a variable tensor. In float they become plain ops."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...graph.ir import CODE_LIMITS, State, Tensor
from ..unsupported import expect
from .layers import bias_of, weights_of
from .operator import Operator
from .schema import schema

LSTM_WEIGHTS, LSTM_BIASES, LSTM_STATE = range(1, 9), range(12, 16), (18, 19)


def _lstm(op: Operator) -> Tensor:
    used = (0, *LSTM_WEIGHTS, *LSTM_BIASES, *LSTM_STATE)
    is_plain = all((op.optional(index) is not None) == (index in used) for index in range(24))
    expect(is_plain, "peepholes, projection, layer normalisation and coupled gates are not supported, as in TFLM")
    expect(op.options.fusedActivationFunction == schema.ActivationFunctionType.TANH, "its activation must be tanh")
    source, (hidden, cell) = op.input(), map(op.input, LSTM_STATE)
    weights = [weights_of(op, index, 2) for index in LSTM_WEIGHTS]
    units, batches = weights[0].shape[0], source.shape[1 if op.options.timeMajor else 0]
    wanted = [(units, source.shape[2])] * 4 + [(units, units)] * 4
    expect(
        [each.shape for each in weights] == wanted and hidden.size == cell.size == batches * units,
        "its shapes do not agree",
    )
    if source.dtype == "float32":
        return _lstm_in_float(op, weights, [bias_of(op, index, units) for index in LSTM_BIASES])
    expect((source.dtype, hidden.dtype, cell.dtype) == ("int8", "int8", "int16"), "it must be int8, with an int16 cell")
    expect(all(len(each.quant.scales) == 1 for each in weights), "each of its weights must have one scale")
    expect(-24 <= math.log2(cell.quant.scale) <= -1 and cell.quant.zero_point == 0, "its cell's scale is out of range")
    # The C keeps each cell value in 32 bits, in whole vectors.
    state = [replace(hidden, data=None), Tensor(cell.name, (batches, -(-units // 4) * 4), "int32", cell.quantization)]
    op.hidden_states += [State(tensor, tensor) for tensor in state]
    inputs = [source, *weights, *(bias_of(op, index, units) for index in LSTM_BIASES), *state]
    return op.compute(
        "lstm", inputs, (*source.shape[:2], units), time_major=op.options.timeMajor, cell_clip=op.options.cellClip
    )


def _lstm_in_float(op: Operator, weights: list[Tensor], biases: list[Tensor]) -> Tensor:
    source, axis, units = op.input(), int(not op.options.timeMajor), biases[0].size
    shape, steps = (source.shape[1 - axis], units), list[Tensor]()
    hidden, cell = pasts = [Tensor(op.input(index).name, shape) for index in LSTM_STATE]
    no_bias = Tensor.constant(f"{op.output.name}:no bias", np.zeros(units, np.float32))

    def apply(kind: str, *operands: Tensor) -> Tensor:
        return op.compute(kind, list(operands), shape)

    for step in range(source.shape[axis]):
        x = op.reshaped(op.sliced(source, {axis: range(step, step + 1)}), (shape[0], source.shape[2]))
        remember, forget, new, reveal = (
            apply(
                "tanh" if at == 2 else "sigmoid",
                apply("add", apply("dense", x, weights[at], bias), apply("dense", hidden, weights[4 + at], no_bias)),
            )
            for at, bias in enumerate(biases)
        )
        cell = apply("add", apply("mul", forget, cell), apply("mul", remember, new))
        for bound, sign in (("minimum", 1), ("maximum", -1)) if op.options.cellClip > 0 else ():
            cell = apply(
                bound, cell, Tensor.constant(f"{cell.name}:clip", np.array([sign * op.options.cellClip], np.float32))
            )
        hidden = apply("mul", reveal, apply("tanh", cell))
        steps.append(op.reshaped(hidden, (*shape[:axis], 1, *shape[axis:])))
    op.hidden_states += map(State, pasts, (hidden, cell), strict=True)
    return op.joined(steps, axis)


def _svdf(op: Operator) -> Tensor:
    source, across, along, memory = op.input(), weights_of(op, 1, 2), op.constant(2), op.input(4)
    (filters, length), batches, rank = along.shape, source.shape[0], op.options.rank
    fits = source.shape == (batches, across.shape[1]) and across.shape[0] == filters and filters % rank == 0
    expect(fits and memory.size == batches * filters * length, "its shapes do not agree")
    bias, shape = bias_of(op, 3, filters // rank), (batches, filters // rank)
    if source.dtype != "float32":
        expect(
            source.dtype == "int8" and along.dtype == memory.dtype in CODE_LIMITS,
            "it must be int8, with a memory of 8 or 16 bits",
        )
        expect(
            all(len(each.quant.scales) == 1 for each in (across, along, memory)),
            "each of its weights must have one scale",
        )
        op.hidden_states.append(State(state := replace(memory, data=None), state))
        # In integers, TFLM takes no notice of the activation.
        return op.compute("svdf", [source, across, along, bias, state], shape)
    past, no_bias = (
        Tensor(memory.name, (batches, filters, length)),
        Tensor.constant(f"{op.output.name}:no bias", np.zeros(filters, "f4")),
    )
    newest = op.reshaped(op.compute("dense", [source, across, no_bias], (batches, filters)), (batches, filters, 1))
    window = op.joined([op.sliced(past, {2: range(1, length)}), newest] if length > 1 else [newest], 2)
    op.hidden_states.append(State(past, window))
    terms = op.reshaped(op.compute("mul", [window, along], window.shape), (math.prod(shape), rank * length))
    sums = op.reshaped(op.compute("sum", [terms], terms.shape[:1]), shape)
    return op.compute("add", [sums, bias], shape, activation=op.activation)


RECURRENT: dict[str, Callable[[Operator], Tensor | None]] = {"UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm, "SVDF": _svdf}
