"""Offline ONNX models as streams. The oracle is ONNX Runtime on the whole clip."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx_oracle import FLAGS, MASK, MASK_FRONT_END, unfused_session
from onnx_programs import graph_of, loaded, save
from stapes import pipeline
from stapes.audio.front_ends.framing import FloatFrameLoop
from stapes.audio.metrics import si_sdr
from stapes.audio.streaming import enhance_samples
from stapes.export.tflite.runtime import port_shapes

COLUMN = [1, 33]
DECAY = "kept = Mul past most \n next = Add kept frame \n shown = Sub frame next"
SCAN = graph_of(DECAY, {"past": COLUMN, "frame": COLUMN}, {"next": COLUMN, "shown": COLUMN}, most=0.5)
LOOP = graph_of(
    f"frame = Gather x turn {{'axis': 2}} \n {DECAY} \n still = Identity going",
    {"turn": (TensorProto.INT64, []), "going": (TensorProto.BOOL, []), "past": COLUMN},
    {"still": (TensorProto.BOOL, []), "next": COLUMN, "shown": COLUMN},
    most=0.5,
)
COUNT = "size = Shape x \n count = Gather size two"
RECURRENT = """t = Transpose {} {{'perm': [2, 0, 1]}} \n s = LSTM t w r {{'hidden_size': 33}}
    q = Squeeze s first \n h = Transpose q {{'perm': [1, 2, 0]}}"""
# With the frames by which each looks ahead.
PROGRAMS = {
    "padded convolution": ("h = Conv x taps {'pads': [4, 0], 'dilations': [2]}", 0),
    "a reach past the first clip": ("h = Conv x taps {'pads': [60, 0], 'dilations': [30]}", 0),
    "pad": ("p = Pad x before one \n h = Conv p taps", 0),
    "chomp": ("c = Conv x taps {'pads': [2, 2]} \n h = Slice c zero last time", 0),
    "transposed": ("c = ConvTranspose x taps \n h = Slice c zero last time", 0),
    "concat": ("p = Concat lead x {'axis': -1} \n h = Conv p taps", 0),
    "a long delay": ("p = Pad x long one \n d = Slice p zero far time \n h = Sub x d", 0),
    "pool": ("h = AveragePool x {'kernel_shape': [4], 'pads': [3, 0], 'count_include_pad': 1}", 0),
    "lstm": (RECURRENT.format("x"), 0),
    "running mean": (
        f"""{COUNT} \n end = Add count whole \n range = Range whole end whole \n counts = Cast range {{'to': 1}}
        sums = CumSum x two \n h = Div sums counts""",
        0,
    ),
    "scan": (
        "end h = Scan start x {'body': scan, 'num_scan_inputs': 1, 'scan_input_axes': [2], 'scan_output_axes': [2]}",
        0,
    ),
    "loop": (
        f"{COUNT} \n end rows = Loop count - start {{'body': loop}} \n h = Transpose rows {{'perm': [1, 2, 0]}}",
        0,
    ),
    "centred": ("h = Conv x taps {'auto_pad': 'SAME_UPPER'}", 1),
    "centred twice, with a skip": (
        """c = Conv x taps {'pads': [1, 1]} \n a = Sigmoid c
        d = Conv a taps {'pads': [5, 5], 'dilations': [5]} \n h = Add d x""",
        6,
    ),
    "centred before an lstm": ("c = Conv x taps {'pads': [0, 2]} \n" + RECURRENT.format("c"), 2),
}
CONSTANTS = {
    "taps": (33, 33, 3),
    "lead": (1, 33, 2),
    "w": (1, 132, 33),
    "r": (1, 132, 33),
    "one": 1.0,
    "start": (1, 33),
}
CONSTANTS |= {"before": [0, 0, 2, 0, 0, 0], "long": [0, 0, 20, 0, 0, 0], "zero": [0], "last": [-2], "far": [-20]}
CONSTANTS |= {"time": [2], "first": [1], "two": 2, "whole": 1, "scan": SCAN, "loop": LOOP}


def save_masker(program, frames="frames", **constants):
    ports = ({name: ["batch" if frames == "frames" else 1, 33, frames]} for name in "xy")
    save(f"{program} \n y = Sigmoid h", *ports, **CONSTANTS | constants)


def assert_streams_as_a_whole(samples, ahead):
    session = unfused_session("step.onnx")
    whole = MASK_FRONT_END.enhancer([lambda frames: session.run(None, {"x": frames.T[None]})[0][0].T])
    expected, (front_end, loop) = (
        FloatFrameLoop(MASK_FRONT_END, whole)(samples)[32 : -32 * ahead or None],
        loaded(**MASK),
    )
    assert front_end.delay == 32 * (1 + ahead)
    assert si_sdr(expected, enhance_samples(samples, loop, front_end)[: len(expected)]) > 80


@pytest.mark.parametrize("kind", PROGRAMS)
def test_an_open_time_axis_gives_what_the_whole_clip_gives(noisy, kind):
    save_masker(PROGRAMS[kind][0])
    assert_streams_as_a_whole(noisy[8000:12000], PROGRAMS[kind][1])


def test_a_fixed_block_with_its_length_written_in(noisy):
    save_masker("c = Conv x taps {'pads': [3, 1], 'dilations': [2]} \n h = Reshape c block", 24, block=[1, 33, 24])
    assert_streams_as_a_whole(noisy[8000 : 8000 + 24 * 32], 1)


@pytest.mark.parametrize("seed", range(12))
def test_random_stacks_of_layers_that_look_both_ways(noisy, seed):
    rng, lines, ahead = np.random.default_rng(seed), ["v0 = Sqrt x"], 0
    for at in range(1, count := int(rng.integers(3, 6))):
        gap = int(rng.integers(1, 5))
        after = int(rng.integers(0, 2 * gap + 1)) * (rng.random() < 0.5)
        lines.append(f"c{at} = Conv v{at - 1} taps {{'pads': [{2 * gap - after}, {after}], 'dilations': [{gap}]}}")
        lines.append(f"a{at} = {rng.choice(['Tanh', 'Sigmoid'])} c{at}")
        lines.append(f"v{at} = {rng.choice(['Add', 'Mul'])} a{at} v{rng.integers(at)}")
        ahead += after
    save_masker("\n".join([*lines, RECURRENT.format(f"v{count - 1}") if seed % 2 else f"h = Neg v{count - 1}"]))
    assert_streams_as_a_whole(noisy[8000:11200], ahead)


@pytest.mark.parametrize(
    ("program", "complaint"),
    [
        ("m = ReduceMean x {'axes': [2]} \n h = Sub x m", "ReduceMean 'm': it looks ahead to the end of the clip"),
        ("h = Softmax x {'axis': 2}", "Softmax 'h': it looks ahead to the end of the clip"),
        ("h = CumSum x two {'reverse': 1}", "CumSum 'h': it looks ahead to the end of the clip"),
        ("p = Pad x before {'mode': 'edge'} \n h = Conv p taps", "Conv 'h': it does not treat every frame alike"),
    ],
)
def test_what_cannot_stream_is_refused_by_its_node(cli, program, complaint):
    save_masker(program)
    assert complaint in cli("export", "step.onnx", *FLAGS, status=2)
    assert complaint in cli("export", "step.onnx", status=2)


def test_a_model_with_its_caches_as_ports_keeps_them():
    program = (
        "j = Concat cache_in x {'axis': 2} \n cache_out = Slice j last end time \n h = Conv j taps \n y = Sigmoid h"
    )
    ports = ({name: [1, 33, "frames"], cache: [1, 33, 2]} for name, cache in (("x", "cache_in"), ("y", "cache_out")))
    save(program, *ports, **CONSTANTS, end=[2**30])
    inputs, outputs = port_shapes(
        (pipeline.export(pipeline.Settings(model="step.onnx")) / "tflite/w100.tflite").read_bytes()
    )
    assert (inputs, outputs) == ({"x": (1, 33, 1), "cache_in": (1, 33, 2)}, {"y": (1, 33, 1), "cache_out": (1, 33, 2)})
