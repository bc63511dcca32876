"""Builds a user's torch model from its factory, and finds how it takes its frames."""

import inspect
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ...audio.front_ends.ports import holds
from ...core.errors import InputError, StapesError, is_out_of_memory
from ..factory import Factory
from ..original import Frame
from ..wiring import Told, spread_over
from .transforms import Transforms

TRIED_FRAMES = 29
TRIED_SAMPLES = 16000


@dataclass(frozen=True)
class TorchModel:
    """`example` holds one frame of each input, by the name of its parameter.

    A model that is offline takes many frames along its `time_axes`.
    """

    origin: str
    module: torch.nn.Module
    example: Mapping[str, torch.Tensor]
    time_axes: Mapping[str, int] = field(default_factory=dict)
    settings: tuple[str, ...] = ()
    """The inputs that keep their example's values. Any other without frames is a state."""
    audio_ports: tuple[str, str] = ("input", "output")

    @property
    def first_input(self) -> str:
        return next(name for name in self.example if name not in self.settings)

    def outputs(self, inputs: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Call it once. Outputs have their own names, or else their numbers."""
        with Transforms():
            return named_tensors(self.module(*({**self.example, **inputs}.values())))

    def __call__(self, frames: torch.Tensor) -> torch.Tensor:
        """From the first input's frames to the first output's, from the start of a stream."""
        source = self.first_input
        if (axis := self.time_axes.get(source)) is not None:
            result = next(iter(self.outputs({source: torch.cat(frames.unbind(), axis)}).values()))
            rows = len(frames) * frames.shape[1 + axis]
            axis = axis if result.shape[axis:][:1] == (rows,) else result.shape.index(rows)
            return torch.stack(result.chunk(len(frames), axis))
        names = [name for name in self.example if name not in (source, *self.settings)]
        results, states = [], dict[str, torch.Tensor]()
        for frame in frames:
            result, *following = self.outputs(states | {source: frame}).values()
            states = dict(zip(names, following, strict=False))
            results.append(result)
        return torch.stack(results)


def named_tensors(result: Any, name: str = "") -> dict[str, Any]:
    """Flatten what a function returns."""
    fields = result._asdict() if hasattr(result, "_asdict") else result
    if isinstance(fields, Mapping | tuple | list):
        parts = fields.items() if isinstance(fields, Mapping) else enumerate(fields)
        return {
            key: each for at, part in parts for key, each in named_tensors(part, f"{name}_{at}".lstrip("_")).items()
        }
    return {} if result is None else {name: result}


@contextmanager
def failures_of(origin: str, job: str) -> Iterator[None]:
    """Report a failure in the user's code as an input error. The user's code may raise anything."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except StapesError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise InputError(f"cannot {job} {origin}: {type(error).__name__}: {str(error).strip()[:300]}") from error


def build_models(factory: Factory) -> dict[float, TorchModel]:
    """Call the user's factory. By width. Each has its example as the factory gave it, which may be none."""
    if factory.built is not None:
        return factory.built
    function, models = factory.load(), {}
    widths = getattr(function, "widths", None)
    with failures_of(str(factory), "build"), torch.no_grad():
        if widths is not None and not (len(widths) and all(0 < width <= 1 for width in widths)):
            raise InputError(f"{factory}.widths must be numbers over 0 and up to 1")
        for width in widths or [1]:
            built: list[Any] = list(named_tensors(function(width) if widths else function()).values())
            module, example = next(iter(built), None), built[1:]
            if not isinstance(module, torch.nn.Module) or not all(isinstance(each, torch.Tensor) for each in example):
                raise InputError(f"{factory} must return a torch module, or a module and its example inputs")
            if not example and len(needed := _required_parameters(module)) > 1:
                raise InputError(f"{factory} takes {', '.join(needed)}; return it with an example of each")
            inputs = dict(zip(_parameter_names(module), (each.cpu() for each in example), strict=False))
            models[float(width)] = TorchModel(str(factory), module.eval().cpu(), inputs)
    return models


def _required_parameters(module: torch.nn.Module) -> list[str]:
    parameters = inspect.signature(module.forward).parameters.values()
    return [each.name for each in parameters if each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD]


def _parameter_names(module: torch.nn.Module) -> Iterator[str]:
    for each in inspect.signature(module.forward).parameters.values():
        if each.kind == each.VAR_POSITIONAL:
            yield from (f"{each.name}{at}" for at in range(2**16))
        yield each.name


def own_hop(model: TorchModel, channels: int) -> int | None:
    """Find the hop of a model that takes plain audio, and does its own Fourier transform."""
    usual = [(1, TRIED_SAMPLES)] * (channels == 1) + [(1, channels, TRIED_SAMPLES)]
    for shape in [each.shape for each in model.example.values()][:1] or usual:
        try:
            with Transforms() as transforms, torch.no_grad(), warnings.catch_warnings(action="ignore"):
                model.module(torch.rand(shape), *list(model.example.values())[1:])
        except RuntimeError, ValueError, IndexError, AssertionError, TypeError:
            continue
        if transforms.hop:
            return min(transforms.hop, shape[-1])
    return None


def for_frames(model: TorchModel, frame: Frame | None, told: Told) -> TorchModel:
    """Give a model one frame as its example, and its settings their values."""
    given = dict(told.held) | {each.name: torch.tensor(each.value).numpy() for each in told.controls}
    settings = {
        name: torch.tensor(spread_over(given[name], tuple(each.shape), name, model.origin)).to(each.dtype)
        for name, each in model.example.items()
        if name in given
    }
    model = replace(model, example={**model.example, **settings}, settings=tuple(settings))
    if frame is None:
        if not model.example:
            raise InputError(
                f"{model.origin} gives no example input, so it needs a front end: give --io, --fft, --hop and --window"
            )
        return model
    if not model.example:
        return _in_usual_layout(model, frame)
    example, axes = dict(model.example), dict[str, int]()
    for name in [name for name in told.audio if name in example] or [model.first_input]:
        shape, rows = tuple(example[name].shape), frame.shape[0] if frame.is_hop else 1
        cuts = [((*shape[:axis], rows, *shape[axis + 1 :]), axis) for axis, length in enumerate(shape) if length > rows]
        if (cuts := [(own, axis) for own, axis in cuts if holds(own, *frame[:2])]) and not holds(shape, *frame[:2]):
            if len(cuts) > 1:
                raise InputError(
                    f"cannot tell which axis of {list(shape)} is time in {model.origin}; give it more frames"
                )
            example[name], axes[name] = torch.zeros(cuts[0][0]), cuts[0][1]
    states = {
        name: torch.zeros_like(each)
        for name, each in example.items()
        if name not in (*settings, model.first_input, *told.audio)
    }
    return replace(model, example=example | states, time_axes=axes)


def _in_usual_layout(model: TorchModel, frame: Frame) -> TorchModel:
    port, lead = frame.shape, (1, frame.channels) if frame.channels > 1 else (1,)
    orders = [("time", *port), (*port, "time"), (1, "time", *port), (1, *port, "time")]
    if len(port) == 2:
        orders = [(port[0], "time", 2), ("time", *port), (2, "time", port[0]), (2, port[0], "time")]
    layouts = [
        ((*lead, *(1 if each == "time" else int(each) for each in order)), len(lead) + order.index("time"))
        for order in orders
    ]
    layouts += [((*lead, *port), len(lead)), ((*lead, 1, *port), len(lead) + 1)] * frame.is_hop
    name = next(_parameter_names(model.module), "input")
    models = [replace(model, example={name: torch.zeros(shape)}, time_axes={name: axis}) for shape, axis in layouts]
    # Layouts that give the same output are one: a dense layer takes any number of leading axes.
    fitting = list({key: each for each in reversed(models) if (key := _response(each, frame))}.values())
    if len(fitting) != 1:
        raise InputError(
            f"cannot tell how {model.origin} takes frames of {list(port)}; return the module and an example input of "
            "several frames, or for a streaming step one frame and each state"
        )
    return fitting[0]


def _response(model: TorchModel, frame: Frame) -> tuple | None:
    """Its layout but for axes of length 1, and its output for some frames. None unless that has as many."""
    ((name, axis),), shape = model.time_axes.items(), model.example[model.first_input].shape
    frames = torch.linspace(0.1, 1, TRIED_FRAMES * math.prod(shape)).reshape(TRIED_FRAMES, *shape)
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            output = next(iter(model.outputs({name: (clip := torch.cat(frames.unbind(), axis))}).values()))
    except RuntimeError, ValueError, IndexError, AssertionError, TypeError:
        return None
    order = tuple(length for at, length in enumerate(shape) if length > 1 or at == axis)
    is_alike = output.shape == clip.shape or (frame.channels > 1 and output.numel() * frame.channels == clip.numel())
    # A transform drops the samples that fill no frame.
    is_alike |= shape[axis] > 1 and output.numel() == output.shape[-1] > clip.shape[axis] / 2
    return (order, *output.nan_to_num().flatten().tolist()) if is_alike else None
