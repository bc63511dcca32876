"""The exported files are the network, in the runtimes that users have."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from ai_edge_litert.interpreter import Interpreter
from stapes.audio.front_ends.features import FrontEnd
from stapes.core.errors import InputError
from stapes.export.torch.own_networks import graph_of
from stapes.graph.macs import graph_macs
from stapes.models import BUNDLED
from stapes.models.checkpoint import Checkpoint
from tflite_builder import Tflm

WIDTHS = {"w100": 1.0, "w50": 0.5, "w25": 0.25}


@pytest.fixture(scope="module")
def checkpoint():
    return Checkpoint.load(BUNDLED["conv-fsenet"])


@pytest.fixture(scope="module")
def features(checkpoint, noisy):
    front_end = checkpoint.spec.front_end
    return front_end.features(front_end.spectra(noisy))[0]


def offline(checkpoint, features, name):
    with torch.no_grad():
        return checkpoint.network(torch.from_numpy(features)[None], WIDTHS[name])[0].numpy()


def streamed(step, shapes, features):
    state, masks = {name: np.zeros(shape, np.float32) for name, shape in shapes.items() if name != "features"}, []
    for frame in features:
        outputs = step({"features": frame[None], **state})
        state = {name: outputs[name.replace("_in", "_out")] for name in state}
        masks.append(outputs["mask"][0])
    return np.array(masks)


def in_onnx_runtime(path, features):
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    names, shapes = (
        [each.name for each in session.get_outputs()],
        {each.name: each.shape for each in session.get_inputs()},
    )
    return streamed(lambda feed: dict(zip(names, session.run(names, feed), strict=True)), shapes, features)


def in_tflite(path, features, runtime):
    oracle = Tflm(path.read_bytes())
    runner = Interpreter(str(path)).get_signature_runner()

    def to_codes(values, tensor):
        if tensor.quantization is None:
            return values
        return (
            (np.rint(values / tensor.quantization.scale[0]) + tensor.quantization.zeroPoint[0])
            .clip(-128, 127)
            .astype(np.int8)
        )

    def to_real(codes, tensor):
        return (
            codes
            if tensor.quantization is None
            else (codes - tensor.quantization.zeroPoint[0]) * tensor.quantization.scale[0]
        )

    def step(feed):
        feed = {name: to_codes(values, oracle.inputs[name]) for name, values in feed.items()}
        outputs = oracle.step(feed) if runtime == "tflm" else runner(**feed)
        return {name: to_real(values, oracle.outputs[name]) for name, values in outputs.items()}

    return streamed(step, {name: tensor.shape for name, tensor in oracle.inputs.items()}, features)


@pytest.mark.parametrize("runtime", ["onnxruntime", "litert", "tflm"])
@pytest.mark.parametrize("name", WIDTHS)
def test_streamed_files_equal_the_offline_network(deployed, checkpoint, features, name, runtime):
    def masks(stem):
        if runtime == "onnxruntime":
            return in_onnx_runtime(deployed / "onnx" / f"{stem}.onnx", features)
        return in_tflite(deployed / "tflite" / f"{stem}.tflite", features, runtime)

    expected = offline(checkpoint, features, name)
    np.testing.assert_allclose(masks(name), expected, atol=2e-5)
    assert 0 < np.abs(masks(f"{name}_int8") - expected).mean() < 0.015


@pytest.mark.parametrize("name", WIDTHS)
def test_the_int8_tflite_has_no_float_tensor(deployed, name):
    details = Interpreter(str(deployed / "tflite" / f"{name}_int8.tflite")).get_tensor_details()
    assert {each["dtype"] for each in details} == {np.int8, np.int32}


def test_exported_files_carry_the_front_end(deployed, checkpoint):
    carried = json.loads(onnx.load(deployed / "onnx" / "w50_int8.onnx").metadata_props[0].value)
    assert (carried["format"], carried["width"]) == (1, 0.5)
    assert carried["front_end"] == checkpoint.spec.front_end.model_dump()
    assert carried["states"][8] == ["state8_in", "state8_out"]


def test_macs_and_state_are_the_published_ones(model):
    assert [graph_macs(each.variant.graph) for each in model.floats] == [662_528, 364_160, 214_976]
    assert sum(state.input.size for state in model.floats[0].variant.graph.states) == 10_752


def test_narrow_widths_are_slices_of_the_same_integers(model):
    widest = {tensor.name: tensor for tensor in model.quantized[0].variant.graph.tensors()}
    compared = 0
    for stored in model.quantized[1:]:
        for tensor in stored.variant.graph.tensors():
            whole = widest[tensor.name]
            np.testing.assert_array_equal(tensor.quant.scales, whole.quant.scales[: len(tensor.quant.scales)])
            assert tensor.quant.zero_point == whole.quant.zero_point
            if tensor.data is not None:
                np.testing.assert_array_equal(tensor.data, whole.data[tuple(map(slice, tensor.shape))])
                compared += 1
    assert compared == 2 * 2 * 29


def test_a_state_has_one_scale(model):
    for states in zip(*(stored.variant.graph.states for stored in model.quantized), strict=True):
        assert len({(end.quant.scale, end.quant.zero_point) for state in states for end in state}) == 1


class Centred(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.peeks = torch.nn.Conv1d(257, 257, 3, padding=1)

    def forward(self, x, width):
        return self.peeks(x.transpose(1, 2)).transpose(1, 2)


def test_a_trained_network_that_looks_ahead_is_refused():
    with pytest.raises(InputError, match="looks ahead"):
        graph_of(Centred(), FrontEnd(), 1)
