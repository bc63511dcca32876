"""What reading and writing TFLite files share."""

from typing import Any

import flatbuffers
from ai_edge_litert import schema_py_generated

from ...graph.ir import Tensor

# The generated classes carry no useful types.
schema: Any = schema_py_generated

TENSOR_TYPES = {name.lower(): code for name, code in vars(schema.TensorType).items() if name.isupper()}
ACTIVATIONS = {"none": 0, "relu": 1, "relu1": 2, "relu6": 3}

OPERATOR_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}

Pair = tuple[int, int]


def operator_name(model: Any, operator: Any) -> str:
    """Name the kind of one of a model's operators."""
    code = model.operatorCodes[operator.opcodeIndex]
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    if code.customCode:
        return f"CUSTOM {code.customCode.decode(errors='replace')!r}"
    return OPERATOR_NAMES.get(number, f"op {number}")


def packed(model: Any) -> bytes:
    """Give a model's file."""
    model.buffers = [each if each.data is None else _AlignedBuffer(data=each.data) for each in model.buffers]
    builder = flatbuffers.Builder(1 << 20)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


class _AlignedBuffer(schema.BufferT):
    """The schema asks for 16 bytes, which the generated classes ignore. A 64-bit bias is read where it lies."""

    def Pack(self, builder: Any) -> Any:
        builder.Prep(16, len(self.data))
        return super().Pack(builder)


def same_padding(size: int, extent: int, stride: int) -> Pair:
    """Compute the zeros before and after `size` values that TFLite's SAME padding implies."""
    total = max(0, (-(-size // stride) - 1) * stride + extent - size)
    return total // 2, total - total // 2


def window_padding(image: Tensor, kernel: tuple[int, ...], stride: Pair, dilation: Pair) -> tuple[Pair, ...]:
    """Compute what SAME pads before and after each axis."""
    axes = zip(image.shape[1:3], kernel, stride, dilation, strict=True)
    return tuple(same_padding(size, (taps - 1) * gap + 1, step) for size, taps, step, gap in axes)
