"""A user's ONNX step becomes float TFLite. ONNX Runtime on the original is the oracle, and TFLM runs the result."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx_programs import save
from random_onnx import LAYERS, MOVES, RandomOnnx, onnx_to_tflite
from stapes.export.onnx import layers as onnx_layers
from stapes.export.onnx.reader import read_onnx
from stapes.export.tflite.reader import read_tflite
from stapes.export.tflite.runtime import call_in_litert
from stapes.pipeline.loading.model import float_loops
from tflite_builder import Tflm

EXPORTED = Path("stapes-out/tflite/w100.tflite")


def assert_close(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-4 * max(np.abs(theirs).max(), 0.1), strict=True)


@pytest.mark.parametrize("seed", range(80))
def test_random_graphs_match_onnx_runtime(seed):
    graph = RandomOnnx(seed, opset=(11, 13, 18, 21)[seed % 4])
    result = graph.chain([graph.pick(*kinds) for kinds in (MOVES, LAYERS, LAYERS, MOVES, MOVES, LAYERS, MOVES)])
    content, feed = onnx_to_tflite(graph.model([result])), {name: graph.samples[name] for name in graph.inputs}
    assert_close(Tflm(content).step(feed).values(), [graph.samples[result]])
    assert_close(call_in_litert(content)(feed).values(), [graph.samples[result]])
    assert read_tflite(content).graph.outputs[0].shape == graph.shape(result)


@pytest.mark.parametrize("seed", range(40))
def test_random_einsums_match_numpy(seed):
    rng, lengths = np.random.default_rng(seed), {"a": 2, "b": 3, "c": 4, "d": 1, "e": 5}
    terms = ["".join(rng.choice([*lengths], rng.integers(1, 4), replace=seed % 8 == 0)) for _ in range(1 + seed % 3)]
    lead = "..." * (seed % 2)
    equation = ",".join(lead + each for each in terms)
    equation += f"->{lead}{''.join(rng.permutation(sorted({*''.join(terms)}))[: rng.integers(1, 4)])}" * (seed % 5 > 0)
    shapes = [[rng.choice([1, 2])] * (seed % 2) + [*map(lengths.get, each)] for each in terms]
    arrays = {name: rng.normal(size=shape).astype("f4") for name, shape in zip("xuv", shapes, strict=False)}
    feed = {name: each for name, each in arrays.items() if name == "x" or rng.random() < 0.5}
    ports, weights = (
        {name: list(each.shape) for name, each in feed.items()},
        {name: arrays[name] for name in arrays.keys() - feed},
    )
    save(f"y = Einsum {' '.join(arrays)} {{'equation': '{equation}'}}", ports, {"y": None}, **weights)
    actual = call_in_litert(onnx_to_tflite(onnx.load("step.onnx")))(feed)
    assert_close(actual.values(), [np.einsum(equation, *arrays.values())])


def assert_streams_alike(path, frames):
    """The first port of each side is the signal, and the others are state, which each runtime feeds back to itself."""
    session, tflm = onnxruntime.InferenceSession(path), Tflm(EXPORTED.read_bytes())
    assert list(tflm.inputs) == [port.name for port in session.get_inputs()]
    assert list(tflm.outputs) == [port.name for port in session.get_outputs()]
    signal, *states = tflm.inputs.values()
    ours = theirs = [None, *(np.zeros(each.shape, np.float32) for each in states)]
    for frame in frames:
        frame = frame.astype(np.float32).reshape(signal.shape)
        ours = list(tflm.step(dict(zip(tflm.inputs, [frame, *ours[1:]], strict=True))).values())
        theirs = session.run(None, dict(zip(tflm.inputs, [frame, *theirs[1:]], strict=True)))
        assert_close(ours, theirs)


@pytest.mark.parametrize("name", ["gtcrn/gtcrn", "gtcrn/gtcrn_simple", "dtln/model_1", "dtln/model_2"])
def test_published_enhancers_stream_in_tflm(cli, shared, noisy, name):
    path, blocks = shared / "models" / f"{name}.onnx", np.lib.stride_tricks.sliding_window_view(noisy, 512)[::256]
    cli("export", path)
    spectra = np.fft.rfft(blocks * np.sin(np.pi * np.arange(512) / 512))
    frames = {"dtln/model_1": np.abs(spectra), "dtln/model_2": blocks}
    assert_streams_alike(path, frames.get(name, np.stack([spectra.real, spectra.imag], -1)))


class Step(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = torch.nn.Conv1d(9, 6, 3, dilation=2), torch.nn.BatchNorm1d(6)
        self.gru, self.out = torch.nn.GRU(6, 5, batch_first=True), torch.nn.Linear(5, 9)

    def forward(self, frame, cache, hidden):
        window = torch.cat([cache, frame.unsqueeze(-1)], -1)
        features, hidden = self.gru(self.norm(self.conv(window)).relu().transpose(1, 2), hidden)
        return self.out(features.squeeze(1)).sigmoid() * frame, window[..., 1:], hidden


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("opset", [11, 20])
def test_a_torch_export_with_a_symbolic_batch_and_external_data(cli, opset):
    torch.manual_seed(0)
    names, example = ["frame", "cache", "hidden"], (torch.zeros(1, 9), torch.zeros(1, 9, 4), torch.zeros(1, 1, 5))
    batch = {"frame": {0: "batch"}, "cache": {0: "batch"}, "hidden": {1: "batch"}}
    torch.onnx.export(
        Step().eval(), example, "step.onnx", input_names=names, dynamic_axes=batch, opset_version=opset, dynamo=False
    )
    onnx.save(onnx.load("step.onnx"), "step.onnx", save_as_external_data=True, location="step.data", size_threshold=100)
    cli("export", "step.onnx")
    assert_streams_alike("step.onnx", np.random.default_rng(0).normal(size=(20, 9)))
    Path("step.data").unlink()
    assert "cannot read the external data" in cli("export", "step.onnx", status=2)


def test_sequences_and_operators_that_onnx_defines_by_others():
    graph = RandomOnnx(0, opset=23)
    x = graph.op("RMSNormalization", graph.fresh(1, 2, 5, 12), graph.weights(12))
    graph.nodes.append(onnx.helper.make_node("SplitToSequence", [x, graph.constant(4)], ["parts"], axis=-1))
    for index, name in enumerate("qkv"):
        graph.nodes.append(onnx.helper.make_node("SequenceAt", ["parts", graph.constant(index)], [name]))
        graph.samples[name] = graph.samples[x][..., 4 * index : 4 * index + 4]
    result = graph.op("Attention", *"qkv")
    feed = {name: graph.samples[name] for name in graph.inputs}
    assert_close(Tflm(onnx_to_tflite(graph.model([result]))).step(feed).values(), [graph.samples[result]])


def test_transposes_and_batch_normalisation_fold_away():
    graph = RandomOnnx(0)
    x = graph.op("Transpose", graph.fresh(1, 4, 7, 3), perm=(0, 3, 1, 2))
    for _ in range(2):
        x = graph.op("Conv", x, graph.weights(3, 3, 3, 3), pads=[1] * 4)
        x = graph.op("BatchNormalization", x, *[graph.constant([1, 2, 3], np.float32)] * 4)
        x = graph.op("Relu", x)
    x = graph.op("Gemm", graph.op("Flatten", x), graph.weights(84, 5))
    assert Counter(node.op for node in read_onnx(graph.model([x])).nodes) == {"conv": 2, "reshape": 1, "dense": 1}


def test_one_error_lists_every_unsupported_node(cli):
    graph = RandomOnnx(0)
    x = graph.op("Det", graph.fresh(2, 3, 3, 3, 3), name="first")
    x = graph.op("Det", graph.op("Tanh", x), name="second")
    onnx.save(graph.model([graph.op("PRelu", graph.op("Abs", x), x, name="third")]), "odd.onnx")
    assert cli("export", "odd.onnx", status=2).endswith(
        "3 nodes that Stapes cannot convert: Det 'first': not supported; Det 'second': not supported; "
        "PRelu 'third': input 1 must be a constant"
    )


def test_a_conversion_that_changes_the_result_is_not_written(cli, monkeypatch):
    graph = RandomOnnx(0)
    onnx.save(graph.model([graph.op("Sin", graph.fresh(2, 3))]), "sine.onnx")
    monkeypatch.setitem(onnx_layers.LAYERS, "Sin", lambda op: op.apply("tanh", op.input()))
    assert "changed its output" in cli("export", "sine.onnx", status=3)
    assert not EXPORTED.exists()


def test_an_onnx_file_from_stapes_is_not_stripped_of_its_front_end(cli, deployed, noisy):
    assert "name its output folder" in cli("export", deployed / "onnx" / "w25_int8.onnx", status=2)
    cli("export", deployed / "onnx" / "w25.onnx")
    again, first = (float_loops(Path(each, "tflite", "w25.tflite"))()(noisy) for each in ("stapes-out", deployed))
    np.testing.assert_allclose(again, first, atol=1e-5)


def test_damaged_files_get_one_line(cli):
    graph = RandomOnnx(0)
    model = graph.model([graph.chain(["conv", "rnn"])])
    whole = model.SerializeToString()
    for content in (b"", b"not a model", whole[: len(whole) // 2]):
        Path("bad.onnx").write_bytes(content)
        assert "not a whole ONNX file" in cli("export", "bad.onnx", status=2)
    onnx.save(model, "good.onnx")
    assert "carries no front end" in cli("deploy", "good.onnx", status=2)
    del model.graph.node[0]
    onnx.save(model, "bad.onnx")
    assert "nothing computes" in cli("export", "bad.onnx", status=2)
