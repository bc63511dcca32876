"""What each kind of port, window and frame size costs a tiny mask model, beside a floor for its own arithmetic."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from costs import PEER_CORES, Table
from onnx import numpy_helper
from stapes import pipeline
from stapes.codegen.front_ends.constants import fft_stages

SIZE, HIDDEN = 512, 8
BINS = SIZE // 2 + 1
LC3_SIZES = (240, 320, 360, 480, 720, 960)
"""Two frames of 7.5 or 10 ms, at 16, 24 or 48 kHz."""
LANES = {"cortex-m4": 1, "cortex-m55": 4}
FFT = "FFT and its inverse"
NETWORK = """
    both = Max (x, far)  fed = MatMul (both, first)  hidden = Tanh (fed)
    scores = MatMul (hidden, second)  mask = Sigmoid (scores)  y = Mul (mask, strength)"""

# Loads, stores, multiplies, adds and shifts.
MOVED, SCALED, TURNED = 4, 2, 8
BUTTERFLIES = {2: 4, 3: 14, 4: 16, 5: 42}
UNTANGLED_PAIR = 2 * MOVED + SCALED + TURNED + 8


def fft_operations(size: int) -> int:
    """Count those of one real transform, with nothing for loops, addresses or constants."""
    points = size // 2
    first = points * (MOVED + SCALED) + points // 4 * BUTTERFLIES[4]
    later = sum(
        points // radix * (radix * MOVED + SCALED + (radix - 1) * TURNED + BUTTERFLIES[radix])
        for radix in (stage.radix for stage in fft_stages(points)[1:])
    )
    return first + later + points // 2 * UNTANGLED_PAIR


def counted(core: str, inputs: str = "", outputs: str = "", **flags: Any) -> dict[str, int]:
    """Count a frame's instructions, by layer. What is not among `inputs` is a constant in the same network."""
    size, rng = flags.setdefault("fft", SIZE), np.random.default_rng(0)
    bins = size // 2 + 1
    audio, lead = ("pair", "x, far = Split <axis = 1> (pair)") if "channels" in flags else ("x", "")
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 17]>
        step (float[1, {flags.get("channels", 1)}, {bins}] {audio}{inputs}) => (float[1, 1, {bins}] y{outputs})
        {{ {lead} {NETWORK} }}""")
    constants = {
        "first": rng.normal(0, 0.03, (bins, HIDDEN)),
        "second": rng.normal(0, 1, (HIDDEN, bins)),
        "far": rng.uniform(0, 0.1, bins),
        "strength": np.array([0.9]),
    }
    model.graph.initializer.extend(
        numpy_helper.from_array(values.astype(np.float32), name)
        for name, values in constants.items()
        if name not in inputs + lead
    )
    flags = {"io": "mask", "hop": size // 2, "window": "sqrt-hann", "precision": "int16x8"} | flags
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "step.onnx"))
        (variant,) = pipeline.profile(pipeline.Settings(model=path, device=core, **flags)).variants
    return {layer.name: layer.instructions for layer in variant.layers} | {"all": variant.instructions_per_frame or 0}


def beside_floors(core: str, window_file: Path) -> Iterator[tuple[str, float, float]]:
    """List each case's name, its instructions and its floor."""
    plain = counted(core)

    def added(inputs: str = "", outputs: str = "", **flags: Any) -> int:
        return counted(core, inputs, outputs, **flags)["all"] - plain["all"]

    # Each sample is loaded, shifted and stored.
    taken_in = 3 * SIZE // 2 / LANES[core]
    channel = taken_in + plain["window"] + plain[FFT] / 2 + plain["features"] + plain["x:int16"]
    yield "a second microphone", added(channels=2), channel
    yield "a second audio input", added(f", float[1, 1, {BINS}] far", audio=["x", "far"]), channel
    yield "a control", added(", float[1] strength", set=["strength=0.9:0:1"]), plain["x:int16"] / BINS
    side = added(outputs=f", float[1, 1, {HIDDEN}] hidden")
    yield f"a side output of {HIDDEN} values", side, HIDDEN * plain["y"] / BINS
    for name, window in {"Vorbis": "vorbis", "Hamming": "hamming", "user's": str(window_file)}.items():
        yield f"a {name} window", added(window=window), 0
    yield "a low-delay window, at a hop of 64", added(window="low-delay", hop=64) - added(hop=64), 0
    for size in sorted((SIZE, *LC3_SIZES)):
        own = counted(core, fft=size) if size != SIZE else plain
        yield f"both FFTs of {size}", own[FFT], 2 * fft_operations(size) / LANES[core]
        if size != SIZE:
            yield "the rest of its frame", own["all"] - own[FFT], (plain["all"] - plain[FFT]) * size / SIZE


def port_table(_shared: Path) -> Table:
    with tempfile.TemporaryDirectory() as folder:
        np.save(window_file := Path(folder, "window.npy"), np.kaiser(SIZE, 6))
        by_core = [list(beside_floors(core, window_file)) for core in PEER_CORES]
    rows = zip(*by_core, strict=True)
    return [
        ["instructions", "M4", "its floor", "M55", "its floor"],
        *([row[0][0], *(f"{count:,.0f}" for _, *counts in row for count in counts)] for row in rows),
    ]
