"""Deploys each model of a folder, and prints its quality and its cost: `python benchmarks/corpus.py FOLDER TEST_AUDIO`.

A model is a `NAME.toml` of settings. One with no front end is checked on `NAME.check.npz`, or if it came quantized,
against TFLM on random inputs. An enhancer with no audio of its own is scored on some of the pairs in `TEST_AUDIO`.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from stapes import pipeline
from stapes.audio.pairs import pair_folders
from stapes.core.errors import StapesError
from stapes.export.tflite.runtime import Runtime
from stapes.pipeline.loading.load import load
from tflite_micro.python.tflite_micro import runtime as tflm

EVERY = 8
RANDOM_FRAMES = 8
COLUMNS = ("model", "quality", "instructions, M7", "RAM", "flash", "`deploy`, s")


def some_pairs(test_audio: Path, folder: Path) -> dict[str, Path]:
    sides = {side: folder / side for side in ("clean", "noisy")}
    for pair in pair_folders(test_audio / "clean", test_audio / "noisy")[::EVERY]:
        for own, path in zip(sides.values(), pair, strict=True):
            own.mkdir(exist_ok=True)
            (own / path.name).symlink_to(path.absolute())
    return sides


def against_float(out: Path, inputs: Path) -> str:
    settings, arrays = pipeline.Settings(model=out, device="host"), dict(np.load(inputs))
    runtime, actual = Runtime(load(settings).floats[0].path.read_bytes()), pipeline.run(settings, arrays)
    given = {port: arrays[port.name] for port in runtime.ports.plain_inputs}
    name, wanted = next(iter(runtime.run(runtime.first_feed(), given, runtime.ports.plain_outputs).items()))
    return (
        f"mean error {np.abs(actual[name] - wanted).mean():.2g}, of an RMS of {np.sqrt(np.square(wanted).mean()):.2g}"
    )


def against_tflm(path: Path) -> str:
    oracle, settings = (
        tflm.Interpreter.from_bytes(path.read_bytes(), arena_size=1 << 24),
        pipeline.Settings(model=path, device="host"),
    )
    graph, rng, inputs = load(settings).already_quantized[0].variant.graph, np.random.default_rng(0), {}
    for at, port in enumerate(graph.inputs):
        limits = np.iinfo(oracle.get_input_details(at)["dtype"])
        inputs[port.name] = rng.integers(limits.min, limits.max, (RANDOM_FRAMES, *port.shape), limits.dtype)
    actual, differences = pipeline.run(settings, inputs), 0
    for frame in range(RANDOM_FRAMES):
        for at, frames in enumerate(inputs.values()):
            oracle.set_input(frames[frame], at)
        oracle.invoke()
        differences += sum((oracle.get_output(at) != each[frame]).sum() for at, each in enumerate(actual.values()))
    return f"{differences} values differ from TFLM's" if differences else "the same bits as TFLM"


def row(config: Path, pairs: dict[str, Path], out: Path) -> list[str]:
    settings, start = pipeline.Settings.load(config, out=out), time.perf_counter()
    if load(settings).front_end and settings.noisy is None:
        settings = settings.model_copy(update=pairs)
    report = pipeline.deploy(settings)
    seconds, (variant,) = time.perf_counter() - start, report.variants
    if report.evaluation:
        before, scores = report.evaluation.unprocessed["pesq"], variant.quality
        quality = f"PESQ {before:.2f} to {scores['int8']['pesq']:.3f}, in float {scores['float']['pesq']:.3f}"
    elif variant.precision:
        quality = against_float(out, config.with_suffix(".check.npz"))
    else:
        quality = against_tflm(Path(settings.model))
    costs = variant.instructions_per_frame, variant.ram_bytes, variant.flash_bytes
    return [quality, *(f"{each:,}" for each in costs), f"{seconds:.0f}"]


def main(folder: Path, test_audio: Path, *names: Path) -> None:
    print(f"| {' | '.join(COLUMNS)} |\n|{'---|' * len(COLUMNS)}")
    with TemporaryDirectory() as scratch:
        pairs = some_pairs(test_audio, Path(scratch))
        for config in [folder / f"{name}.toml" for name in names] or sorted(folder.glob("*.toml")):
            try:
                cells = row(config, pairs, Path(scratch, config.stem))
            except StapesError as error:
                cells = [f"refused: {error}"]
            print(f"| {' | '.join([config.stem, *cells])} |", flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
