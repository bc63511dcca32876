"""Weights within 7 of zero are stored at four bits, and give TFLM's bits on every core."""

import functools
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from four_bits import costs, dense_layer
from helpers import STRICT, require, require_core, run
from stapes.codegen.isa.four_bits import packed_bytes
from stapes.codegen.library import generate_library
from stapes.export.tflite.reader import read_tflite
from stapes.firmware_harness.building.image import build_image
from stapes.firmware_harness.building.ports import with_driver
from stapes.firmware_harness.building.toolchain import write_sources
from stapes.firmware_harness.runners.emulation import emulate
from stapes.firmware_harness.targets.cores import CORES
from stapes.firmware_harness.targets.devices import find_device
from test_c_builds import SANITIZED_MAIN, users_image
from tflite_builder import Builder, Tflm

TYPES = ("int8", "int16")
PACKING = ("portable", "dsp", "helium")
FRAMES = 4
VENDOR = """
#define DOT(name, type)                                                    \\
    static inline int32_t name(const int8_t *a, const type *b, int count)  \\
    {                                                                      \\
        int32_t sum = 0;                                                   \\
        while (count--) sum += a[count] * b[count];                        \\
        return sum;                                                        \\
    }
DOT(dot_8, int8_t)
DOT(dot_16, int16_t)
#define STAPES_DOT_I8 dot_8
#define STAPES_DOT_I16 dot_16
""".replace("dot_", "vendor_")


class Layers(Builder):
    """Layers side by side, each with an input of its own."""

    def __init__(self, seed=0):
        super().__init__()
        self.rng, self.outputs = np.random.default_rng(seed), []

    def nibbles(self, *shape):
        return self.rng.integers(-7, 8, shape)

    def operands(self, dtype, source_shape, codes, output_shape, gain=1.0):
        """The input, weights, bias and output. At a `gain` of one, the sums of random values seldom saturate."""
        is_wide, spread = dtype == "int16", 4 * math.sqrt(codes[0].size)
        source = self.input(source_shape, 1.0, 0 if is_wide else self.rng.integers(-128, 128), dtype)
        bias = source.zero_point * codes.reshape(len(codes), -1).sum(1) + 37 * (np.arange(len(codes)) % 11 - 5)
        return (
            source,
            self.tensor(codes.shape, 1.0, data=codes, name=f"weights{len(self.outputs)}"),
            self.tensor([len(codes)], 1.0, dtype="int64" if is_wide else "int32", data=bias),
            self.tensor(output_shape, 2 * spread / gain, dtype=dtype),
        )

    def dense(self, dtype, codes, vectors=1, gain=1.0):
        *inputs, output = self.operands(dtype, (vectors, codes.shape[1]), codes, (vectors, len(codes)), gain)
        self.outputs.append(self.op("FULLY_CONNECTED", inputs, output, "FullyConnected"))
        return self

    def conv(self, dtype, codes):
        *inputs, output = self.operands(dtype, (1, 3, 3, codes.shape[3]), codes, (1, 3, 3, len(codes)))
        self.outputs.append(self.op("CONV_2D", inputs, output, "Conv2D", padding=0, strideH=1, strideW=1))

    def transposed_conv(self, dtype, codes):
        shape = (1, 1, 6, len(codes))
        source, weights, bias, output = self.operands(dtype, (1, 1, 3, codes.shape[3]), codes, shape)
        inputs = [self.integers(shape), weights, source, bias]
        self.outputs.append(self.op("TRANSPOSE_CONV", inputs, output, "TransposeConv", padding=0, strideH=1, strideW=2))

    def graph(self):
        return read_tflite(self.file(self.outputs)).graph

    def frames(self):
        """Inputs and TFLM's outputs, as bytes. The first frame is all lowest, and the second all at the limits."""
        oracle = Tflm(self.file(self.outputs))
        inputs = oracle.random_inputs(self.rng, FRAMES)
        for values in inputs.values():
            values[0] = np.iinfo(values.dtype).min
        outputs = oracle.run(inputs)
        assert all(len(np.unique(values)) > 8 for values in outputs.values()), "it saturates, so it shows nothing"
        return [
            np.hstack([each.reshape(FRAMES, -1).view(np.int8) for each in side.values()]) for side in (inputs, outputs)
        ]


def weight_bytes(graphs, instruction_set):
    """The size of each array of weights."""
    constants = generate_library(graphs, None, instruction_set).network.shared.constants
    return [values.nbytes for name, values in constants.items() if "_weights" in name]


@functools.cache
def many_shapes():
    layers = Layers()
    for dtype in TYPES:
        for remainder in range(4):
            rows, columns = (4 * int(layers.rng.integers(*ends)) + remainder for ends in ((12, 40), (13, 45)))
            layers.dense(dtype, layers.nibbles(rows, columns), vectors=(1, 2, 1, 9)[remainder])
        layers.dense(dtype, layers.nibbles(261, 18))
        # The largest sums that there can be, in every place of a block, over several spans.
        extreme = layers.nibbles(18, 1301)
        extreme[:8] = np.repeat([7, -7], 4)[:, None]
        layers.dense(dtype, extreme, gain=1 / 40)
        layers.conv(dtype, layers.nibbles(22, 3, 3, 15))
        layers.transposed_conv(dtype, layers.nibbles(40, 1, 4, 35))
    return {"w100": layers.graph()}, *layers.frames()


@functools.cache
def widths():
    """Each width's layers are corners of the widest's. The last has one weight that is too large, outside them."""
    whole = [Layers().nibbles(150, 140), Layers(1).nibbles(150, 140), Layers(2).nibbles(150, 140)]
    whole[2][-1, -1] = 8
    made = {}
    for name, (rows, columns) in {"w100": (150, 140), "w50": (75, 70), "w10": (13, 7)}.items():
        made[name] = layers = Layers()
        for dtype, codes in zip((*TYPES, "int8"), whole, strict=True):
            layers.dense(dtype, codes[:rows, :columns])
    return {name: each.graph() for name, each in made.items()}, [each.frames() for each in made.values()]


@pytest.fixture(params=["cortex-m4", "cortex-m55", "rv32imc"])
def device_core(request):
    return CORES[require_core(request.param)]


def test_any_shape_matches_tflm(device_core):
    graphs, inputs, expected = many_shapes()
    library = generate_library(graphs, None, device_core.instruction_set)
    called = [name for name in library.network.shared.kernels if name.startswith("dot_") and "." not in name]
    assert len(called) >= 14 and all("nibbles" in name for name in called)
    np.testing.assert_array_equal(emulate(build_image(library, device_core), 0, inputs).outputs, expected)


def test_narrower_widths_share_the_widest_array_and_match_tflm(device_core):
    graphs, frames = widths()
    sizes = weight_bytes(graphs, device_core.instruction_set)
    assert sizes == pytest.approx([150 * 70, 150 * 70, 150 * 140], rel=0.03)
    image = build_image(generate_library(graphs, None, device_core.instruction_set), device_core)
    for width, (inputs, expected) in enumerate(frames):
        np.testing.assert_array_equal(emulate(image, width, inputs).outputs, expected)


@pytest.mark.parametrize("name", ["cortex-m4", "cortex-m55"])
def test_gcc_gives_no_warning_and_the_same_output(name):
    (graphs, frames), core = widths(), CORES[require_core(name)]
    library = generate_library({"w100": graphs["w50"]}, None, core.instruction_set)
    image = users_image(library, core, "gcc", ["-Os", "-fno-omit-frame-pointer"])
    np.testing.assert_array_equal(emulate(image, 0, frames[1][0]).outputs, frames[1][1])


@pytest.mark.parametrize("instruction_set", [*PACKING, "vendor"])
def test_the_plain_twins_and_a_vendors_dot_products_match_tflm_under_the_sanitizers(instruction_set):
    require(shutil.which("gcc"), "needs gcc")
    (graphs, inputs, expected), is_vendors = many_shapes(), instruction_set == "vendor"
    library = generate_library(graphs, None, "portable" if is_vendors else instruction_set)
    sources = write_sources(Path(), with_driver(library) | {"main.c": SANITIZED_MAIN, "vendor.h": VENDOR})
    flags = [
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover=all",
        *['-DSTAPES_DOT_HEADER="vendor.h"'] * is_vendors,
    ]
    run(["gcc", *STRICT, *flags, *sources, "-o", "main"])
    assert run(["./main"], input=inputs.tobytes()) == expected.tobytes()


@pytest.mark.parametrize("instruction_set", PACKING)
def test_packed_bytes_foretells_what_is_stored(instruction_set):
    rng, outcomes = np.random.default_rng(0), set()
    for rows, columns in np.rint(2 ** rng.uniform(2.5, 8.2, (24, 2))).astype(int).tolist():
        layers = Layers()
        graph = layers.dense(str(rng.choice(TYPES)), layers.nibbles(rows, columns)).graph()
        (size,), foretold = weight_bytes({"w100": graph}, instruction_set), packed_bytes(rows, columns)
        outcomes.add(foretold is None)
        assert size >= rows * columns if foretold is None else abs(size - 16 - foretold) <= 2 * (columns + 3)
    assert outcomes == {True, False}


@pytest.mark.parametrize("device", ["stm32l4r5", "apollo510"])
def test_the_cycle_model_waits_for_each_packed_line_of_flash(device):
    require_core(find_device(device).processor.name)
    memory = find_device(device).flash_timing
    for share in costs([dense_layer((128, 256, 1), dtype, 7, dtype) for dtype in TYPES], device):
        assert 1 <= share.wait_cycles / (memory.weights_wait * packed_bytes(128, 256) / memory.line_bytes) < 1.3


@pytest.mark.parametrize("instruction_set", PACKING)
def test_a_filter_bank_keeps_skipping_its_zeros(instruction_set):
    layers = Layers()
    is_in_band = np.abs(np.subtract.outer(4 * np.arange(64), np.arange(256))) < 6
    graph = layers.dense("int16", layers.nibbles(64, 256) * is_in_band).graph()
    (size,) = weight_bytes({"w100": graph}, instruction_set)
    assert size < 64 * 256 / 4
