"""The generated C on this machine, beside LiteRT and ONNX Runtime."""

import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from stapes import pipeline
from stapes.codegen.library import generate_library
from stapes.export.onnx.file import open_session
from stapes.export.onnx.writer import write_onnx
from stapes.firmware_harness.runners.host import HostFirmware, host_instruction_set
from stapes.pipeline.loading.build import built
from stapes.pipeline.loading.model import Stored

FRAMES, REPEATS = 200, 30


def microseconds(whole: Callable[[], object], by_frame: list[Callable[[], object]]) -> np.ndarray:
    """A frame's best CPU time in each. They take turns, so that a change in the machine's speed meets them all."""
    calls = [(whole, 1), *((each, FRAMES) for each in by_frame)]
    rounds = [
        [timeit.timeit(call, timer=time.thread_time, number=count) for call, count in calls] for _ in range(REPEATS)
    ]
    return 1e6 * np.min(rounds, 0) / FRAMES


def _host_row(label: str, stored: Stored) -> list[str]:
    """Every runtime gets the same int8 network with its state as ports, and one thread."""
    graph, rng = stored.variant.graph, np.random.default_rng(0)
    feed = {each.name: rng.integers(-128, 128, each.shape, np.int8) for each in graph.inputs}
    frames = np.tile(np.concatenate([values.ravel() for values in feed.values()]), (FRAMES, 1))
    library = generate_library({"w100": graph.with_states_as_ports()}, None, host_instruction_set())
    stream = HostFirmware(library).stream()

    litert = Interpreter(str(stored.path), num_threads=1)
    litert.allocate_tensors()
    inputs = [(each["index"], feed[each["name"]]) for each in litert.get_input_details()]
    outputs = [each["index"] for each in litert.get_output_details()]

    def litert_frame() -> list[np.ndarray]:
        for index, values in inputs:
            litert.set_tensor(index, values)
        litert.invoke()
        return [litert.get_tensor(index) for index in outputs]

    peers: list[Callable[[], object]] = [litert_frame, litert.invoke]
    if stored.variant.front_end is not None:
        session, real = (
            open_session(write_onnx(stored.variant)),
            {each.name: each.quant.dequantize(feed[each.name]) for each in graph.inputs},
        )
        peers.append(lambda: session.run(None, real))
    ours, *others = microseconds(lambda: stream.run(frames), peers)
    cells = [f"{other:.1f} ({other / ours:.1f}x)" for other in others]
    return [label, f"{ours:.1f}", *cells, *["-"] * (3 - len(cells))]


def host_table(shared: Path) -> list[list[str]]:
    table = [["µs a frame", "Stapes", "LiteRT", "LiteRT, `invoke` alone", "ONNX Runtime"]]
    table += [_host_row(f"conv-fsenet {each.variant.name}", each) for each in built(pipeline.Settings()).quantized]
    peers = sorted((shared / "peers").glob("*.tflite"))
    return table + [_host_row(path.stem, built(pipeline.Settings(model=path)).quantized[0]) for path in peers]
