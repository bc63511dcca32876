"""Converts a user's ONNX step to float TFLite, and checks that both compute the same."""

import numpy as np
import onnx

from ..core.errors import InputError, ToolError
from .onnx_file import RUNTIME_ERRORS, open_session, sample_feed
from .onnx_qdq import with_ranges_for_rounding
from .onnx_reader import read_onnx
from .runtime import Feed, open_interpreter
from .tflite_writer import write_tflite
from .variant import Variant

TOLERANCE = 1e-3
"""Of an output's largest value. Rounding stays far below it, and a misread op far above."""


def onnx_to_tflite(model: onnx.ModelProto, origin: str = "the model", width: float = 1.0) -> bytes:
    model = with_ranges_for_rounding(model, origin)
    content, feed = write_tflite(Variant(read_onnx(model, origin), width)), sample_feed(model)
    try:
        expected = [np.asarray(each) for each in open_session(model).run(None, feed)]
    except RUNTIME_ERRORS as error:
        raise InputError(f"ONNX Runtime cannot run {origin}: {str(error).splitlines()[0]}") from error
    try:
        converted = run_in_litert(content, feed)
    except (RuntimeError, ValueError) as error:
        raise ToolError(f"LiteRT cannot run the conversion of {origin}: {str(error).splitlines()[0]}") from error
    for port, wanted, actual in zip(model.graph.output, expected, converted, strict=True):
        if not np.isfinite(wanted).all():
            raise InputError(f"{origin} gives NaN or infinite values in {port.name!r}, for inputs between 0 and 1")
        error = np.abs(actual - wanted).max()
        if not error <= TOLERANCE * np.abs(wanted).max() + 1e-6:
            raise ToolError(f"converting {origin} changed its output {port.name!r} by {error:.2g}; nothing was written")
    return content


def run_in_litert(content: bytes, feed: Feed) -> list[np.ndarray]:
    interpreter = open_interpreter(content)
    for port in interpreter.get_input_details():
        interpreter.set_tensor(port["index"], feed[port["name"]])
    interpreter.invoke()
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]
