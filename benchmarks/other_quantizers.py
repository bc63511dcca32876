"""The same models under other quantizers at their defaults, calibrated on the same audio with real state."""

import contextlib
import io
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import onnx
from own_models import RATE, Table, shared_models
from stapes import pipeline
from stapes.audio.front_ends.framing import FloatFrameLoop
from stapes.audio.metrics import wideband_pesq
from stapes.audio.pairs import pair_folders
from stapes.audio.streaming import enhance_samples
from stapes.export.foreign import bare
from stapes.export.onnx.file import input_shapes, open_session
from stapes.export.onnx.original import OnnxOriginal
from stapes.export.tflite.runtime import Feed, open_interpreter
from stapes.export.tflite.writer import write_tflite
from stapes.pipeline.loading.build import built
from stapes.pipeline.loading.front_ends import front_end_of
from stapes.pipeline.loading.model import BUNDLED_AUDIO
from stapes.quantize.calibrate.recording import EXCERPTS, at_level, read_calibration

EVERY = 4
IN_FLOAT = "float, in ONNX Runtime"
OURS = {f"Stapes, {precision}": precision for precision in ("auto", "int16x8", "int8")}
Pairs = list[tuple[np.ndarray, np.ndarray]]
Step = Callable[[Feed], list[np.ndarray]]
"""The first port of each side is the audio, and the others are state in order."""


def in_onnx_runtime(model: onnx.ModelProto) -> Step:
    session = open_session(model)
    return lambda feed: session.run(None, feed)


def with_nncf(model: onnx.ModelProto, feeds: list[Feed], _folder: Path) -> Step:
    import nncf

    return in_onnx_runtime(nncf.quantize(model, nncf.Dataset(feeds), subset_size=len(feeds)))


def with_onnx_runtime(model: onnx.ModelProto, feeds: list[Feed], folder: Path) -> Step:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        remaining = iter(feeds)

        def get_next(self) -> Feed | None:
            return next(self.remaining, None)

    onnx.save(model, folder / "float.onnx")
    quantization.quantize_static(folder / "float.onnx", folder / "qdq.onnx", Reader())
    return in_onnx_runtime(onnx.load(folder / "qdq.onnx"))


def with_tensorflow(kind: str) -> Callable[[onnx.ModelProto, list[Feed], Path], Step]:
    def quantize(model: onnx.ModelProto, feeds: list[Feed], folder: Path) -> Step:
        (folder / "float.tflite").write_bytes(write_tflite(bare(OnnxOriginal(model))))
        np.savez(folder / "feeds.npz", **{name: [feed[name] for feed in feeds] for name in feeds[0]})
        script = Path(__file__).absolute().with_name("tensorflow_quantizer.py")
        command = [sys.executable, script, "float.tflite", "feeds.npz", kind, "result.tflite"]
        if (run := subprocess.run(command, cwd=folder, capture_output=True, text=True)).returncode:
            raise RuntimeError(run.stderr[-400:])
        interpreter = open_interpreter((folder / "result.tflite").read_bytes())
        inputs, outputs = (
            [port["index"] for port in side]
            for side in (interpreter.get_input_details(), interpreter.get_output_details())
        )

        def step(feed: Feed) -> list[np.ndarray]:
            for index, values in zip(inputs, feed.values(), strict=True):
                interpreter.set_tensor(index, values)
            interpreter.invoke()
            return list(map(interpreter.get_tensor, outputs))

        return step

    return quantize


QUANTIZERS = {
    "NNCF": with_nncf,
    "ONNX Runtime, static": with_onnx_runtime,
    "TensorFlow, int8": with_tensorflow("int8"),
    "TensorFlow, 16x8": with_tensorflow("int16"),
}


def _network(model: onnx.ModelProto, step: Step, seen: list[Feed]) -> Callable[[np.ndarray], np.ndarray]:
    shapes = input_shapes(model)
    first, *states = (np.zeros(shape, np.float32) for shape in shapes.values())

    def network(frames: np.ndarray) -> np.ndarray:
        results = []
        for frame in frames:
            seen.append(dict(zip(shapes, [frame.reshape(first.shape).astype(np.float32), *states], strict=True)))
            result, *states[:] = step(seen[-1])
            results.append(result.reshape(frame.shape))
        return np.array(results)

    return network


def _pesq(settings: dict, pairs: Pairs, row: str) -> str:
    front_end = front_end_of(settings, pipeline.Settings(**settings))
    stages = [onnx.load(settings[key]) for key in ("model", "second_stage") if key in settings]

    def loop(steps: list[Step], seen: list[list[Feed]]) -> FloatFrameLoop:
        return FloatFrameLoop(front_end, front_end.enhancer(list(map(_network, stages, steps, seen, strict=True))))

    def pesq(new_loop: Callable[[], Callable]) -> str:
        outputs = ((clean, np.nan_to_num(enhance_samples(noisy, new_loop(), front_end))) for clean, noisy in pairs)
        return f"{np.nanmean([wideband_pesq(clean, output, RATE) for clean, output in outputs]):.3f}"

    if row in OURS:
        return pesq(built(pipeline.Settings(**settings, precision=OURS[row])).host.stream)
    steps, seen = list(map(in_onnx_runtime, stages)), [[] for _ in stages]
    if row in QUANTIZERS:
        for clip in read_calibration(BUNDLED_AUDIO / "calibration", RATE):
            loop(steps, seen)(at_level(clip, 0, front_end.hop))
        feeds = [each[:: len(each) // EXCERPTS] for each in seen]
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            steps = [QUANTIZERS[row](stage, own, Path(folder)) for stage, own in zip(stages, feeds, strict=True)]
    return pesq(lambda: loop(steps, [[], []]))


def _cell(settings: dict, pairs: Pairs, row: str) -> str:
    """In a process of its own, since a runtime may abort on another quantizer's file."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        try:
            return process.submit(_pesq, settings, pairs, row).result()
        except RuntimeError as error:
            print(f"{row}: {error}", file=sys.stderr)
            return "fails"


def comparison_table(shared: Path) -> Table:
    test, models, names = shared / "audio" / "test", shared_models(shared), ("GTCRN, simplified", "DTLN")
    pairs = [pair.read(RATE) for pair in pair_folders(test / "clean", test / "noisy")[::EVERY]]
    rows = (IN_FLOAT, *OURS, *QUANTIZERS)
    return [["PESQ", *names], *([row, *(_cell(models[name], pairs, row) for name in names)] for row in rows)]
