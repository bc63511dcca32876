"""Turns a TFLite file's resource variables into states that the library keeps."""

from collections.abc import Callable, Hashable
from dataclasses import replace

import numpy as np

from ...graph.ir import State, Tensor
from .operator import Operator

Subgraph = Callable[[int], list[Operator]]
"""Gives the operators of the subgraph with that number."""


def with_variables_as_states(
    operators: list[Operator], ports: list[Tensor], subgraph: Subgraph
) -> tuple[list[Operator], list[State]]:
    """Give the other operators, and the states. A start that is not a constant stays, to be refused."""
    names: dict[Tensor, Hashable] = {}
    starts: dict[Hashable, Tensor] = {}
    pasts: dict[Hashable, Tensor] = {}
    latest: dict[Hashable, Tensor] = {}
    kept: list[Operator] = []
    for op in operators:
        if op.kind == "CALL_ONCE" and (found := _starts(subgraph(op.options.initSubgraphIndex))) is not None:
            starts |= found
        elif op.kind == "VAR_HANDLE":
            names[op.output] = _name(op)
        elif op.kind == "ASSIGN_VARIABLE":
            latest[names[op.input()]] = op.input(1)
        elif op.kind == "READ_VARIABLE":
            if (name := names[op.input()]) not in latest:
                latest[name] = pasts[name] = (
                    op.output.renamed(f"{op.output.name}:past") if op.output in ports else op.output
                )
            kept += [Operator("RESHAPE", [latest[name]], op.outputs, None)] * (latest[name] is not op.output)
        else:
            kept.append(op)
    states, taken = list[State](), {*ports, *pasts.values()}
    for name, past in pasts.items():
        if name in starts and (starts[name].values != past.zero).any():
            past.start = np.asarray(starts[name].values, past.dtype).reshape(past.shape)
        if (new := latest[name]) in taken or new.data is not None:
            kept.append(Operator("RESHAPE", [new], [new := replace(past, name=f"{past.name}:next", start=None)], None))
        taken.add(new)
        states.append(State(past, new))
    return kept, states


def _name(handle: Operator) -> Hashable:
    return handle.options.container or b"", handle.options.sharedName


def _starts(operators: list[Operator]) -> dict[Hashable, Tensor] | None:
    names, starts = dict[Tensor, Hashable](), dict[Hashable, Tensor]()
    for op in operators:
        if op.kind == "VAR_HANDLE":
            names[op.output] = _name(op)
        elif any(each.data is None for each in op.inputs if each not in names):
            return None
        elif op.kind == "ASSIGN_VARIABLE":
            starts[names[op.input()]] = op.input(1)
        elif op.kind in ("QUANTIZE", "DEQUANTIZE"):
            op.output.data = op.output.stored(op.input().real(op.input().values))
        else:
            return None
    return starts
