"""Gives a user's float network its front end and its state."""

from collections.abc import Mapping, Sequence

from ..audio.frontend import PlainFrontEnd
from ..core.errors import InputError, some_of
from ..graph.delays import split_states
from ..graph.gating import with_masks
from ..graph.ir import Graph
from ..graph.loops import loop_of
from ..graph.pairing import pair_states
from ..graph.passes import divide_once, fold_activations, fold_scaling, side_by_side

SECOND_STAGE = "stage2/"
"""It goes before each of that stage's names."""


def with_front_end(stages: Sequence[tuple[str, Graph]], front_end: PlainFrontEnd, stated: Mapping[str, str]) -> Graph:
    """`stages` are each one's origin and network. `stated` are state pairs, from input to output."""
    inputs, outputs = (
        {port.name for _, graph in stages for port in getattr(graph, side)} for side in ("inputs", "outputs")
    )
    for names, known, side in ((stated, inputs, "input"), (stated.values(), outputs, "output")):
        if unknown := [name for name in names if name not in known]:
            raise InputError(
                f"--state names the {side} {unknown[0]!r}, but the model's are {some_of(sorted(known), 20)}"
            )
    graphs = []
    for (origin, graph), *shapes in zip(stages, front_end.input_shapes, front_end.port_shapes, strict=True):
        _refuse_forgetful_cells(graph, origin)
        graph = pair_states(graph, shapes, stated, origin)
        graphs.append(fold_activations(fold_scaling(divide_once(split_states(graph)))))
        if not graphs[-1].plain_inputs:
            raise InputError(f"{origin}: the output {graph.plain_outputs[0].name!r} does not depend on the audio")
    return with_masks(graphs[0] if len(graphs) == 1 else side_by_side(graphs[0], graphs[1], SECOND_STAGE))


def _refuse_forgetful_cells(graph: Graph, origin: str) -> None:
    """A recurrent layer that takes one turn from a constant state starts afresh in every frame."""
    for node in graph.nodes:
        if node.name.endswith("_recalled") and node.inputs[0].data is not None and not loop_of(node.name):
            raise InputError(
                f"{origin}: the recurrent layer {node.name.partition('#')[0]!r} has no state input, so it would forget "
                "each frame; export the model with its state as an input and an output, or name it as module:factory"
            )
