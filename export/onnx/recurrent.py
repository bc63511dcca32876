"""Lowers ONNX's recurrent layers."""

import numpy as np

from ...graph.building.builder import ZERO, Places
from ...graph.building.recurrent import Cell, Gate
from ..unsupported import expect
from .operator import OnnxOperator

RECURRENT = {"RNN": [b"Tanh"], "GRU": [b"Sigmoid", b"Tanh"], "LSTM": [b"Sigmoid", b"Tanh", b"Tanh"]}
"""With each one's usual activations."""


def lower_recurrent(op: OnnxOperator) -> list[Places]:
    """Give every turn's hidden state, the last of them, and the last cell."""
    x, weights, hidden_weights = op.input(), op.constant(1), op.constant(2)
    (directions, rows, units), usual = hidden_weights.shape, RECURRENT[op.kind]
    activations = op.get("activations", usual)
    is_rectified = op.kind == "RNN" and set(activations) == {b"Relu"}
    expect(is_rectified or activations in (usual, usual * 2), "its activations must be the usual ones")
    expect(not any(map(op.get, ("clip", "input_forget"))), "clip and input_forget are not supported")
    expect(not op.has(4) or (op.constant(4) == len(x)).all(), "its sequences must all have the full length")
    biases = op.constant(3) if op.has(3) else np.zeros((directions, 2 * rows))
    zeros = np.full((directions, x.shape[1], units), ZERO)
    hidden, cells = (op.input(at) if op.has(at) else zeros for at in (5, 6))
    results = []
    for side in range(directions):
        parameters = weights[side], hidden_weights[side], *np.split(biases[side], 2)
        gates = list(map(Gate, *(np.split(each, rows // units) for each in parameters), strict=True))
        is_reversed = bool(side) or op.get("direction") == b"reverse"
        cell, last = Cell(op.builder, gates, x, is_reversed), 0 if is_reversed else -1
        if op.kind == "LSTM":
            peepholes = np.split(op.constant(7)[side], 3) if op.has(7) and op.constant(7).any() else []
            turns, kept = cell.lstm(hidden[side], cells[side], peepholes)
        elif op.kind == "GRU":
            turns = kept = cell.gru(hidden[side], op.get("linear_before_reset", 0))
        else:
            turns = kept = cell.simple(hidden[side], "relu" if is_rectified else "tanh")
        results.append((turns, turns[last], kept[last]))
    return [np.stack(each, axis) for each, axis in zip(zip(*results, strict=True), (1, 0, 0), strict=True)]
