"""16-bit activations and float islands give TFLM's bits on every core."""

import numpy as np
import pytest
from random_wide_graphs import WIDE_STEPS, WideGraph, wide_side_by_side
from stapes.codegen.library import generate_library
from stapes.core.errors import InputError
from stapes.export.tflite.reader import read_tflite
from stapes.firmware_harness.building.image import build_image
from stapes.firmware_harness.runners.emulation import emulate
from stapes.firmware_harness.runners.host import HostFirmware
from stapes.firmware_harness.targets.cores import CORES
from tflite_builder import Tflm
from tflm_oracle import check, run


@pytest.mark.parametrize("step", WIDE_STEPS)
def test_each_kind_of_op(step, core):
    check(wide_side_by_side(step, seed=0), core)


def test_every_input_of_every_function():
    graph = WideGraph(0)
    content = graph.file([graph.unary(graph.fresh((1, 1, 1, 2**16))) for _ in range(40)])
    codes = np.arange(-(2**15), 2**15, dtype=np.int16).reshape(1, 1, 1, 1, -1)
    check(content, "host", dict.fromkeys(Tflm(content).inputs, codes))


def float_file(kinds, size):
    """A quantized graph in which each op reads the same two float inputs, or the first alone."""
    graph, outputs = WideGraph(0), []
    graph.inputs = [graph.real([size]), graph.real([size])]
    for kind in kinds:
        is_binary = kind in ("ADD", "SUB", "MUL", "DIV")
        options = (
            {"options": kind.title()} if is_binary else {"options": "Softmax", "beta": 0.7} if kind == "SOFTMAX" else {}
        )
        outputs.append(graph.op(kind, graph.inputs[: 1 + is_binary], graph.real([size]), **options))
    return graph.file([*outputs, graph.unary(graph.fresh((1, 1, 1, 1)))])


def test_arithmetic_is_ieee_with_or_without_an_fpu(core):
    rng, content = np.random.default_rng(0), float_file(["ADD", "SUB", "MUL", "DIV", "SQRT"], 1500)
    a, b = rng.integers(0, 2**32, (2, 1500), np.uint32)
    b[:500] = a[:500] ^ rng.integers(0, 2**26, 500, np.uint32) >> rng.integers(0, 26, 500, np.uint32)
    a[500:700] &= 0x80FFFFFF
    a, b = a.view(np.float32), b.view(np.float32)
    special = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-45, 3e38]
    a[-81:], b[-81:] = (each.ravel() for each in np.meshgrid(special, special))
    with np.errstate(all="ignore"):
        expected = np.stack([a + b, a - b, a * b, a / b, np.sqrt(a)])
    actual = raw_run(content, core, np.hstack([a.view(np.int8), b.view(np.int8), np.zeros(2, np.int8)]))
    np.testing.assert_array_equal(actual[: expected.nbytes].view(np.float32).reshape(5, -1), expected)


def raw_run(content, core, frame):
    """Past the checks of `stapes run`, which takes finite numbers alone."""
    library = generate_library({"w100": read_tflite(content).graph}, None, CORES[core].instruction_set)
    if core == "host":
        return HostFirmware(library).stream().run(frame)[0]
    return emulate(build_image(library, CORES[core]), 0, frame).outputs[0]


def test_rounding_is_tflms(core):
    content = float_file(["FLOOR", "ROUND"], 300)
    oracle, rng = Tflm(content), np.random.default_rng(0)
    spread = rng.choice([-1, 1], 260) * 10 ** rng.uniform(-6, 9, 260)
    x = np.append(np.arange(-20, 20) / 2, spread).astype(np.float32)[None]
    inputs = dict(zip(oracle.inputs, (x, x, np.zeros((1, 1, 1, 1, 1), np.int16)), strict=True))
    actual = run(content, core, inputs)
    for name, expected in oracle.run(inputs).items():
        np.testing.assert_array_equal(actual[name], expected)


def test_other_functions_are_near_tflm_and_the_same_on_every_core(core):
    content = float_file(["EXP", "LOG", "SIN", "COS", "LOGISTIC", "TANH", "ELU", "HARD_SWISH", "SOFTMAX"], 300)
    oracle, rng = Tflm(content), np.random.default_rng(0)
    x = (rng.choice([-1, 1], (1, 300)) * 10 ** rng.uniform(-6, 1.5, (1, 300))).astype(np.float32)
    inputs = dict(zip(oracle.inputs, (x, x, np.zeros((1, 1, 1, 1, 1), np.int16)), strict=True))
    actual, on_host = run(content, core, inputs), run(content, "host", inputs)
    for name, expected in oracle.run(inputs).items():
        np.testing.assert_array_equal(actual[name], on_host[name])
        defined = ~np.isnan(expected)
        np.testing.assert_allclose(actual[name][defined], expected[defined], rtol=2e-6, atol=2e-7)


def test_sums_that_could_overflow_are_refused():
    graph = WideGraph(0)
    weights = graph.tensor((1, 600), 0.01, data=np.full((1, 600), 127))
    output = graph.op(
        "FULLY_CONNECTED", [graph.input((1, 600), 0.1), weights, None], graph.wide((1, 1), 9), "FullyConnected"
    )
    with pytest.raises(InputError, match="could pass 32 bits"):
        read_tflite(graph.file([output]))
