"""TFLite files with hidden state, wide results or compressed weights. The oracles are TFLM and LiteRT."""

from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx_oracle import MASK, MASK_FRONT_END
from onnx_programs import loaded
from stapes import pipeline
from stapes.audio.front_ends.framing import FloatFrameLoop
from stapes.audio.metrics import si_sdr
from stapes.pipeline.loading.build import built
from tflite_builder import Builder, Tflm
from tflm_oracle import check

SEEDS = range(3)


def codes(rng, *shape):
    return rng.integers(-127, 128, shape)


def with_a_start(content, values, **like):
    """Add the subgraph that CALL_ONCE runs, which sets the variable."""
    second, model = Builder(), schema.ModelT.InitFromPackedBuf(content, 0)
    second.buffers, second.codes = model.buffers, [each.builtinCode for each in model.operatorCodes]
    handle = second.op(
        "VAR_HANDLE", [], second.tensor([], dtype="resource"), "VarHandle", container="", sharedName="ring"
    )
    second.op("ASSIGN_VARIABLE", [handle, second.tensor(values.shape, data=values, **like)], [])
    model.subgraphs.append(schema.SubGraphT(second.tensors, [], [], second.operators))
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def with_a_variable(rng, channels, start, **like):
    """A convolution over three frames, of which two are in the variable."""
    file, is_float = Builder(), like.get("dtype") == "float32"
    x, past, joined, kept = (file.tensor([1, frames, 1, channels], **like) for frames in (1, 2, 3, 2))
    file.inputs.append(x)
    file.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    handle = file.op("VAR_HANDLE", [], file.tensor([], dtype="resource"), "VarHandle", container="", sharedName="ring")
    file.op("CONCATENATION", [file.op("READ_VARIABLE", [handle], past), x], joined, "Concatenation", axis=1)
    file.op(
        "STRIDED_SLICE",
        [joined, *map(file.integers, ([0, 1, 0, 0], [1, 3, 1, channels], [1] * 4))],
        kept,
        "StridedSlice",
    )
    file.op("ASSIGN_VARIABLE", [handle, kept], [])
    taps = codes(rng, channels, 3, 1, channels)
    weights = (
        file.tensor(taps.shape, data=taps / 500, **like)
        if is_float
        else file.tensor(taps.shape, [0.01] * channels, data=taps)
    )
    y = file.tensor(x.shape, **like if is_float else {"scale": 1.0})
    bias = file.tensor(
        [channels], data=np.zeros(channels), **like if is_float else {"scale": [0.001] * channels, "dtype": "int32"}
    )
    file.op("CONV_2D", [joined, weights, bias], y, "Conv2D", padding=schema.Padding.VALID, strideW=1, strideH=1)
    return with_a_start(file.file([y]), start, **like)


@pytest.mark.parametrize("starts_at_zero", [True, False])
def test_a_resource_variable(core, starts_at_zero):
    rng = np.random.default_rng(0)
    check(
        with_a_variable(
            rng, 8, np.full((1, 2, 1, 8), -3) if starts_at_zero else codes(rng, 1, 2, 1, 8), scale=0.1, zero_point=-3
        ),
        core,
    )


def svdf(rng, kind, size=13, units=5):
    file, rank, length, batches = Builder(), int(rng.integers(1, 4)), int(rng.integers(1, 20)), 1 + (kind == "int8")
    across, along, bias = codes(rng, rank * units, size), codes(rng, rank * units, length), codes(rng, units)
    if kind == "float32":
        x, y = file.input([1, size], dtype=kind), file.tensor([1, units], dtype=kind)
        weights = [file.tensor(each.shape, data=each / 300, dtype=kind) for each in (across, along, bias)]
        memory = file.tensor([1, along.size], dtype=kind, is_variable=True)
    else:
        fine = 100 if kind == "int16" else 1
        x, y = file.input([batches, size], 0.05, 3), file.tensor([batches, units], 0.1 * (length * rank) ** 0.5, -5)
        weights = [
            file.tensor(across.shape, 0.005, data=across),
            file.tensor(along.shape, 0.005, data=along, dtype=kind),
        ]
        weights.append(file.tensor([units], 0.001 / fine, data=bias, dtype="int32"))
        memory = file.tensor([batches, along.size], 0.2 / fine, dtype=kind, is_variable=True)
    return file.file([file.op("SVDF", [x, *weights, memory], y, "SVDF", rank=rank, fusedActivationFunction=1)])


@pytest.mark.parametrize(("kind", "seed"), [("int8", 0), ("int16", 1), ("int16", 2)])
def test_svdf(core, kind, seed):
    content = svdf(rng := np.random.default_rng(seed), kind)
    check(content, core, Tflm(content).random_inputs(rng, 30))


@pytest.mark.parametrize("kind", ["int8", "int16"])
def test_softmaxes_that_end_in_16_bits_and_an_int32_port(core, kind):
    file, rng, outputs = Builder(), np.random.default_rng(0), []
    for length in (1, 2, 7, 40):
        x = file.input([20, length], rng.uniform(0.5, 2) * (0.03 if kind == "int8" else 1e-4), dtype=kind)
        y = file.tensor(x.shape, *(2**-16, -32768) if kind == "int8" else (2**-15, 0), dtype="int16")
        outputs.append(file.op("SOFTMAX", [x], y, "Softmax", beta=float(rng.uniform(0.5, 1.5))))
        outputs.append(file.op("QUANTIZE", [y], file.tensor(x.shape, y.scale * rng.uniform(0.1, 2), dtype="int32")))
    check(file.file(outputs), core)


def test_computed_weights_with_a_bias_and_an_activation(core):
    file, rng = Builder(), np.random.default_rng(0)
    x, weights, bias = (
        file.input([6, 9], 0.05, 2),
        file.input([5, 9], 0.05, -1),
        file.tensor([5], 0.0025, data=50 * codes(rng, 5), dtype="int32"),
    )
    check(
        file.file(
            [
                file.op(
                    "FULLY_CONNECTED",
                    [x, weights, bias],
                    file.tensor([6, 5], 0.9, -20),
                    "FullyConnected",
                    fusedActivationFunction=1,
                )
            ]
        ),
        core,
    )


def under_a_mask(content, samples, to_port=np.asarray, from_port=np.asarray):
    oracle = Tflm(content)
    ((name, port),) = oracle.inputs.items()

    def network(frames):
        (masks,) = oracle.run({name: to_port(frames).reshape(-1, *port.shape)}).values()
        return from_port(masks).reshape(frames.shape)

    return FloatFrameLoop(MASK_FRONT_END, MASK_FRONT_END.enhancer([network]))(samples)


def float_lstm(rng):
    file = Builder()

    def real(*shape, **fields):
        return file.tensor(shape, dtype="float32", **fields or {"data": rng.normal(0, 0.2, shape)})

    x, weights, biases = (
        file.input([1, 1, 33], dtype="float32"),
        [real(33, 33) for _ in range(8)],
        [real(33) for _ in range(4)],
    )
    inputs = [
        x,
        *weights,
        *[None] * 3,
        *biases,
        None,
        None,
        real(1, 33, is_variable=True),
        real(1, 33, is_variable=True),
        *[None] * 4,
    ]
    options = {"fusedActivationFunction": schema.ActivationFunctionType.TANH, "cellClip": 0.5}
    return file.file(
        [
            file.op(
                "UNIDIRECTIONAL_SEQUENCE_LSTM",
                inputs,
                real(1, 1, 33, name="y"),
                "UnidirectionalSequenceLSTM",
                **options,
            )
        ]
    )


FLOAT_FILES = {
    "variable": lambda rng: with_a_variable(rng, 33, rng.random((1, 2, 1, 33)), dtype="float32"),
    "svdf": lambda rng: svdf(rng, "float32", 33, 33),
    "lstm": float_lstm,
}


@pytest.mark.parametrize("kind", FLOAT_FILES)
def test_a_float_file_that_hides_its_state(noisy, kind):
    Path("step.tflite").write_bytes(content := FLOAT_FILES[kind](np.random.default_rng(0)))
    assert si_sdr(under_a_mask(content, noisy[8000:11200]), loaded("step.tflite", **MASK)[1](noisy[8000:11200])) > 70


@pytest.mark.parametrize("form", ["int8", "float16", "block"])
def test_compressed_weights_and_a_block_of_frames(noisy, form):
    def masker(form):
        file, values = Builder(), codes(np.random.default_rng(0), 33, 33)
        x = file.input([1, 20 if form == "block" else 1, 33], dtype="float32")
        if form == "int8":
            weights = file.tensor(values.shape, 2**-9, data=values)
        elif form == "float16":
            half = file.tensor(values.shape, data=values * 2**-9, dtype=form)
            weights = file.op("DEQUANTIZE", [half], file.tensor(values.shape, dtype="float32"))
        else:
            weights = file.tensor(values.shape, data=values * 2**-9, dtype="float32")
        y = file.tensor(x.shape, dtype="float32")
        return file.file([file.op("FULLY_CONNECTED", [x, weights, None], y, "FullyConnected", keepNumDims=True)])

    Path("step.tflite").write_bytes(masker(form))
    assert (
        si_sdr(under_a_mask(masker("float32"), noisy[8000:11200]), loaded("step.tflite", **MASK)[1](noisy[8000:11200]))
        > 80
    )


def test_a_quantized_file_takes_a_front_end_as_it_is(cli, noisy):
    rng = np.random.default_rng(0)
    Path("step.tflite").write_bytes(
        content := with_a_variable(rng, 33, np.full((1, 2, 1, 33), -128), scale=0.02, zero_point=-128)
    )
    samples = noisy[8000:11200]
    expected = under_a_mask(
        content, samples, lambda x: (np.floor(x / 0.02 + 0.5) - 128).clip(-128, 127).astype("i1"), np.float32
    )
    folder = pipeline.compile_firmware(pipeline.Settings(model="step.tflite", **MASK, device="cortex-m4"))
    assert si_sdr(expected, built(pipeline.Settings(model=folder)).host.stream()(samples)) > 30
