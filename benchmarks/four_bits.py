"""What one dense layer costs with int8 weights and with 4-bit ones, rescaling included."""

from pathlib import Path

import numpy as np
from stapes.codegen.library import generate_library
from stapes.firmware_harness.building.image import build_image
from stapes.firmware_harness.cycles.profiling import profile_frame
from stapes.firmware_harness.cycles.share import Share
from stapes.firmware_harness.targets.devices import find_device
from stapes.graph.ir import Graph, Node, Quantization, Tensor

CORES = ("cortex-m4", "cortex-m7", "cortex-m55", "rv32imc")
SHAPES = ((256, 256, 1), (257, 64, 1), (64, 64, 1), (64, 64, 8))
"""Rows, columns and vectors."""


def dense_layer(shape: tuple[int, int, int], dtype: str, largest: int, name: str) -> Node:
    (rows, columns, vectors), rng = shape, np.random.default_rng(0)
    scales = Quantization(rng.uniform(1, 2, rows).astype(np.float32) / 2**12)
    codes = rng.integers(-largest, largest + 1, (rows, columns), np.int8)
    bias = rng.integers(-1000, 1000, rows).astype("int32" if dtype == "int8" else "int64")
    source, output = (
        Tensor(f"{name}_{end}", (vectors, size), dtype, Quantization.per_tensor(1, 0))
        for end, size in (("in", columns), ("out", rows))
    )
    constants = Tensor.constant(f"{name}_weights", codes, scales), Tensor.constant(f"{name}_bias", bias, scales)
    return Node("dense", [source, *constants], output)


def costs(layers: list[Node], device_name: str) -> list[Share]:
    """Each layer's share of one frame, in which they run side by side."""
    graph = Graph(layers, [each.inputs[0] for each in layers], [each.output for each in layers])
    device = find_device(device_name)
    image = build_image(generate_library({"w100": graph}, None, device.processor.instruction_set), device.processor)
    frame = np.zeros(sum(each.nbytes for each in graph.inputs), np.int8)
    shares = {share.name: share for share in profile_frame(image, 0, frame, device)}
    return [shares[each.name] for each in layers]


def four_bit_table(_shared: Path) -> list[list[str]]:
    """Instructions / estimated cycles for each MAC."""
    kinds = [(dtype, largest) for dtype in ("int8", "int16") for largest in (127, 7)]
    table = [["core", "layer", *(f"{dtype}, {'4-bit' if most == 7 else 'int8'} weights" for dtype, most in kinds)]]
    for core in CORES:
        for shape in SHAPES:
            layers = [dense_layer(shape, dtype, largest, f"{dtype}_{largest}") for dtype, largest in kinds]
            cells = [
                f"{each.instructions / each.macs:.2f} / {each.cycles / each.macs:.2f}" for each in costs(layers, core)
            ]
            label = f"{shape[0]}x{shape[1]}" + (f", {shape[2]} vectors" if shape[2] > 1 else "")
            table.append([core, label, *cells])
    return table
