"""Gives a user's quantized TFLite file a front end. Its operators stay as they are, so the C still matches TFLM."""

import math
from dataclasses import replace

from ...audio.front_ends.plain import PlainFrontEnd
from ...audio.front_ends.ports import SideOutput
from ...core.errors import InputError
from ..foreign import frames_of, look_ahead_in
from ..variant import Variant
from ..wiring import Told, wired
from .editing import with_description
from .reader import read_tflite


def with_front_end(content: bytes, origin: str, front_end: PlainFrontEnd, told: Told) -> bytes:
    """Give the file with a description that names its audio ports and its states."""
    if front_end.stages > 1 or told.held or told.controls or told.starts or told.shapes or told.features:
        raise InputError(
            f"{origin} is quantized, so it runs as it is; --second-stage, --features, --set, --start and --shape "
            "need its float form"
        )
    graph, (frame,) = read_tflite(content, origin).graph, frames_of(front_end, told)
    graph, wiring = wired(graph, frame.shape, frame.channels, front_end.port_shapes, told, origin)
    graph.states = [state for state in graph.states if state.input in graph.inputs]
    for past, new in graph.states:
        scales = [each.quant.scale if each.quantization else 1 for each in (past, new)]
        if (past.dtype, past.zero) != (new.dtype, new.zero) or not math.isclose(*scales, rel_tol=1e-4):
            raise InputError(f"{origin}: the state {past.name!r} and its output {new.name!r} must share a scale")
    sides = tuple(SideOutput(name=port.name, size=port.size) for port in graph.plain_outputs if port.stage is None)
    variant = Variant(
        graph, front_end=(front_end := front_end.model_copy(update={"side_outputs": sides})), wiring=(wiring,)
    )
    front_end = look_ahead_in(with_description(content, variant.description()), front_end)
    return with_description(content, replace(variant, front_end=front_end).description())
