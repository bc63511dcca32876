"""Expands the int8 or float16 weights of a float TFLite model."""

from typing import Any

import numpy as np

from .schema import TENSOR_TYPES, operator_name, schema

COMPRESSED = {TENSOR_TYPES[name]: name for name in ("float16", "int8", "uint8")}


def expand_weights(model: Any) -> bool:
    """Make floats of the constants that an operator with a float result reads. In place. Tells whether any were."""
    body, is_changed = model.subgraphs[0], False
    for op in list(body.operators or []):
        inputs = [body.tensors[index] for index in ([] if op.inputs is None else op.inputs) if index >= 0]
        if op.outputs is None or not len(op.outputs) or body.tensors[op.outputs[0]].type != TENSOR_TYPES["float32"]:
            continue
        for tensor in inputs:
            if (values := _expanded(model, tensor)) is not None:
                is_changed = True
                if operator_name(model, op) == "DEQUANTIZE":
                    body.operators.remove(op)
                    tensor = body.tensors[op.outputs[0]]
                tensor.type, tensor.quantization, tensor.buffer = TENSOR_TYPES["float32"], None, len(model.buffers)
                model.buffers.append(schema.BufferT(data=values.ravel().view(np.uint8)))
    return is_changed


def _expanded(model: Any, tensor: Any) -> np.ndarray | None:
    data, scaling = model.buffers[tensor.buffer].data, tensor.quantization
    if tensor.type not in COMPRESSED or data is None or not len(data) or tensor.sparsity is not None:
        return None
    values = np.frombuffer(data.tobytes(), COMPRESSED[tensor.type]).reshape(tensor.shape).astype(np.float32)
    if tensor.type == TENSOR_TYPES["float16"]:
        return values
    if scaling is None or scaling.scale is None:
        return None
    along = (-1, *[1] * (values.ndim - 1 - scaling.quantizedDimension)) if len(scaling.scale) > 1 else ()
    zeros = (
        np.zeros(len(scaling.scale)) if scaling.zeroPoint is None else np.resize(scaling.zeroPoint, len(scaling.scale))
    )
    return (values - zeros.reshape(along).astype(np.float32)) * scaling.scale.reshape(along)
