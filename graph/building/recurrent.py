"""GRUs and LSTMs as plain ops, one turn after another, since TFLM has no GRU and its LSTM hides its state."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir import Shape, Tensor, Turn
from .arithmetic import dense
from .builder import MOST_JOINED, Builder, Places


class Gate(NamedTuple):
    """The weights and biases of one gate of a recurrent cell."""

    input_weights: np.ndarray
    hidden_weights: np.ndarray
    input_bias: np.ndarray
    hidden_bias: np.ndarray


class Cell:
    """A sequence is (turns, batch, features), and a state (batch, units). Results are in the sequence's order."""

    def __init__(self, builder: Builder, gates: Sequence[Gate], sequence: Places, is_reversed: bool) -> None:
        self._builder, self._gates, self._is_reversed = builder, gates, is_reversed
        # With four axes, a dense layer can be written as a convolution.
        self._turns, self._shape = len(sequence), (sequence.shape[1], 1, 1, len(gates[0].input_bias))
        # What the input adds to each gate. One product serves all turns.
        fed = (dense(builder, sequence, gate.input_weights, gate.input_bias) for gate in gates)
        self._fed = [builder.tensor(each.reshape(-1, *self._shape[1:])) for each in fed]
        self._loop = self._turn = ""

    def gru(self, hidden: Places, resets_after_product: bool) -> Places:
        """Every turn's hidden state. The gates are update, reset and candidate. torch resets after the product."""

        def turn(fed: list[Tensor], hidden: Tensor) -> list[Tensor]:
            update, reset = (
                self._gate("update", "sigmoid", fed, 0, hidden),
                self._gate("reset", "sigmoid", fed, 1, hidden),
            )
            if resets_after_product:
                gated = self._emit("gated", "mul", reset, self._recalled("new", 2, hidden))
                new = self._emit("new", "tanh", self._emit("new_sum", "add", fed[2], gated))
            else:
                new = self._gate("new", "tanh", fed, 2, self._emit("gated", "mul", reset, hidden))
            kept = self._emit("kept", "mul", update, self._emit("gap", "sub", hidden, new))
            return [self._emit("hidden", "add", new, kept)]

        return self._run(turn, {"hidden": hidden})[0]

    def simple(self, hidden: Places, squash: str) -> Places:
        """Every turn's hidden state, of a layer with no gates."""
        return self._run(lambda fed, last: [self._gate("hidden", squash, fed, 0, last)], {"hidden": hidden})[0]

    def lstm(self, hidden: Places, cell: Places, peepholes: Sequence[np.ndarray] = ()) -> tuple[Places, Places]:
        """Every turn's hidden state and cell. The gates are input, output, forget and candidate."""

        def turn(fed: list[Tensor], hidden: Tensor, cell: Tensor) -> list[Tensor]:
            def gate(role: str, at: int, seen: Tensor) -> Tensor:
                if peepholes:
                    glimpse = self._emit(f"{role}_seen", "mul", seen, self._builder.weights(peepholes[at]))
                    fed[at] = self._emit(f"{role}_fed", "add", fed[at], glimpse)
                return self._gate(role, "sigmoid", fed, at, hidden)

            remember, reveal = gate("remember", 0, cell), None if peepholes else gate("reveal", 1, cell)
            forget, new = gate("forget", 2, cell), self._gate("new", "tanh", fed, 3, hidden)
            kept, added = self._emit("kept", "mul", forget, cell), self._emit("added", "mul", remember, new)
            cell = self._emit("cell", "add", kept, added)
            reveal = reveal or gate("reveal", 1, cell)
            return [self._emit("hidden", "mul", reveal, self._emit("shown", "tanh", cell)), cell]

        hiddens, cells = self._run(turn, {"hidden": hidden, "cell": cell})
        return hiddens, cells

    def _run(self, turn: Callable[..., list[Tensor]], initial: dict[str, Places]) -> list[Places]:
        builder, (batch, *_, units) = self._builder, self._shape
        self._loop, states = builder.new_name("cell"), [builder.tensor(each, self._shape) for each in initial.values()]
        if self._turns == 1:
            return [builder.place(each).reshape(1, batch, units) for each in turn(self._fed, *states)]
        self._turn, history = "start", list[list[Tensor]]()
        states = [self._emit(role, "reshape", state) for role, state in zip(initial, states, strict=True)]
        order = -1 if self._is_reversed else 1
        for number, position in enumerate(range(self._turns)[::order]):
            self._turn, cut = str(number), {"begin": (position * batch, 0, 0, 0), "step": (1, 1, 1, 1)}
            states = turn([self._emit(f"fed{at}", "slice", each, **cut) for at, each in enumerate(self._fed)], *states)
            history.append(states)
        columns = zip(initial, zip(*history[::order], strict=True), strict=True)
        return [builder.place(self._stacked(role, parts)).reshape(-1, batch, units) for role, parts in columns]

    def _stacked(self, role: str, parts: Sequence[Tensor]) -> Tensor:
        self._turn, count = "all", 0
        while len(parts) > 1:
            groups, parts = [parts[at : at + MOST_JOINED] for at in range(0, len(parts), MOST_JOINED)], []
            for group in groups:
                shape, count = (sum(part.shape[0] for part in group), *self._shape[1:]), count + 1
                parts.append(self._emit(f"{role}s{count}", "concat", *group, shape=shape, axis=0))
        return parts[0]

    def _emit(self, role: str, op: str, *inputs: Tensor, shape: Shape = (), **attributes: Any) -> Tensor:
        turn = Turn(self._loop, role, self._turn) if self._turn else None
        name = turn.name if turn else f"{self._loop}/{role}"
        result = self._builder.emit(op, list(inputs), shape or self._shape, name, **attributes)
        result.turn = turn
        return result

    def _recalled(self, role: str, index: int, hidden: Tensor) -> Tensor:
        gate = self._gates[index]
        constants = map(self._builder.weights, (gate.hidden_weights, gate.hidden_bias))
        return self._emit(f"{role}_recalled", "dense", hidden, *constants)

    def _gate(self, role: str, squash: str, fed: list[Tensor], index: int, hidden: Tensor) -> Tensor:
        return self._emit(
            role, squash, self._emit(f"{role}_sum", "add", fed[index], self._recalled(role, index, hidden))
        )
