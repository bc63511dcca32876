"""Reads what the settings say of a model's ports: numbers, and the arrays in the files that they name."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ...audio.front_ends.ports import Control
from ...core.errors import InputError
from ...core.formats import parse_fields
from ...export.wiring import Told
from ...graph.ir import Graph, Tensor
from ..settings import Settings

Arrays = Mapping[str, np.ndarray]
MOST_CALIBRATION_FRAMES = 12_000
UNREADABLE = (ValueError, TypeError, EOFError, zipfile.BadZipFile)


def read_array(path: Path) -> np.ndarray:
    """Read an `.npy` file of finite real numbers."""
    try:
        values = np.load(path)
    except UNREADABLE as error:
        raise InputError(f"{path} is not an .npy file of one plain array") from error
    if (
        not isinstance(values, np.ndarray)
        or values.dtype.kind not in "fiub"
        or not values.size
        or not np.isfinite(values).all()
    ):
        raise InputError(f"{path} must hold one array of finite real numbers")
    return values.astype(np.float64)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Read an `.npz` file."""
    try:
        with np.load(path) as stored:
            return dict(stored)
    except UNREADABLE as error:
        raise InputError(f"{path} is not an .npz file of plain arrays") from error


def told_by(settings: Settings, arrays: Arrays | None) -> Told:
    """Gather it all. `arrays` are frames of the inputs of a network with no front end."""
    held, controls = settings_in(arrays or {}), list[Control]()
    frames = {name: values for name, values in (arrays or {}).items() if name not in held}
    for name, text in settings.set.items():
        if text.lower().endswith(".npy") or ":" not in text:
            held[name] = _values(text, f"--set {name}")
        elif len(parts := text.split(":")) == 3:
            fields = dict(zip(("value", "low", "high"), parts, strict=True), name=name)
            controls.append(parse_fields(Control, fields, f"--set {name}"))
        else:
            raise InputError(f"write --set {name}=VALUE, or for a control --set {name}=VALUE:LOW:HIGH")
    return Told(
        states=settings.states,
        audio=settings.audio,
        channels=settings.channels or 1,
        held=held,
        controls=tuple(controls),
        shapes=settings.shape,
        example_shapes={name: values.shape[1:] for name, values in frames.items()},
        starts={name: _values(text, f"--start {name}") for name, text in settings.start.items()},
        features=settings.features,
        arrays=None if arrays is None else tuple(name for name in frames if name not in held),
    )


def settings_in(arrays: Arrays) -> dict[str, np.ndarray]:
    """One wide integer or truth value that is the same in every frame, such as a sample rate, is a setting."""
    return {
        name: values.ravel()[:1].astype(np.float64)
        for name, values in arrays.items()
        if values.dtype in (np.int32, np.int64, bool)
        and values.ndim
        and 0 < values.size == len(values)
        and (values == values.flat[0]).all()
    }


def check_frames(port: Tensor, values: np.ndarray) -> None:
    """Refuse an array that is not some frames of a port."""
    if values.shape[1:] != port.shape or not values.ndim or not values.size:
        wanted = ", ".join(map(str, ("frames", *port.shape)))
        raise InputError(f"{port.name!r} has the shape {list(values.shape)}, but needs [{wanted}]")
    if port.dtype == "float32" and (values.dtype.kind not in "fiu" or not np.isfinite(values).all()):
        raise InputError(f"{port.name!r} must hold finite real numbers")


def calibration_frames(graph: Graph, arrays: Arrays, controls: Sequence[Control]) -> dict[str, np.ndarray]:
    """Give the first frames of each input that is not a state. A control that has none sweeps its range."""
    ranges = {each.name: (each.low, each.high) for each in controls if each.name not in arrays}
    ports = [port for port in graph.plain_inputs if port.name not in ranges]
    for port in ports:
        if port.name not in arrays:
            raise InputError(f"there is no array for the input {port.name!r}")
        check_frames(port, arrays[port.name])
    if len({len(arrays[port.name]) for port in ports}) != 1:
        raise InputError("give the same number of frames for each input")
    frames = {port.name: arrays[port.name][:MOST_CALIBRATION_FRAMES].astype(np.float32) for port in ports}
    count = len(frames[ports[0].name])
    return frames | {
        port.name: np.multiply.outer(np.linspace(*ranges[port.name], count), np.ones(port.shape)).astype(np.float32)
        for port in graph.named(ranges)
    }


def _values(text: str, flag: str) -> np.ndarray:
    if text.lower().endswith(".npy"):
        return read_array(Path(text))
    try:
        value = float({"true": 1, "false": 0}.get(text.lower(), text))
    except ValueError:
        value = np.nan
    if not np.isfinite(value):
        raise InputError(f"{flag} needs a number or an .npy file, not {text!r}")
    return np.array([value])
