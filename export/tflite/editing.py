"""Changes to a TFLite file itself, after which LiteRT and Stapes's reader both see the new form."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...graph.ir import Shape
from ..variant import METADATA_KEY
from .runtime import named_ports, open_interpreter
from .schema import packed, schema
from .weights import expand_weights


def unpacked(content: bytes) -> Any:
    """Give a file's tables as objects that can be changed."""
    return schema.ModelT.InitFromPackedBuf(content, 0)


def with_float_weights(content: bytes) -> bytes:
    """Undo the compression of a float model's weights. With int8 ones, LiteRT would round the activations too."""
    return packed(model) if expand_weights(model := unpacked(content)) else content


def resized(content: bytes, choose: Callable[[str, Shape, np.ndarray], Shape]) -> bytes:
    """Give the inputs other shapes, and every tensor the shape that follows.

    `choose` gets each input's name, its shape and which axes are open.
    """
    interpreter = open_interpreter(content)
    inputs = named_ports(interpreter, content)[0]
    ports = list(inputs.values())
    shapes = [choose(name, tuple(each["shape"]), each["shape_signature"] < 0) for name, each in inputs.items()]
    if all(np.array_equal(port["shape"], shape) for port, shape in zip(ports, shapes, strict=True)):
        return content
    for port, shape in zip(ports, shapes, strict=True):
        interpreter.resize_tensor_input(port["index"], shape)
    interpreter.allocate_tensors()
    for port, shape in zip(ports, shapes, strict=True):
        interpreter.set_tensor(port["index"], np.ones(shape, port["dtype"]))
    interpreter.invoke()
    model = unpacked(content)
    tensors = model.subgraphs[0].tensors
    for details in (each for each in interpreter.get_tensor_details() if each["index"] < len(tensors)):
        tensors[details["index"]].shape = details["shape"]
    return packed(model)


def with_description(content: bytes, description: str) -> bytes:
    """Add Stapes's description to a file."""
    model = unpacked(content)
    model.metadata = [*(model.metadata or []), schema.MetadataT(METADATA_KEY, len(model.buffers))]
    model.buffers.append(schema.BufferT(data=np.frombuffer(description.encode(), np.uint8)))
    return packed(model)
