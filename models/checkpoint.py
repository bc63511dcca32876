"""Checkpoints: a safetensors file whose metadata says how to rebuild the network. Loading runs no code."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import safetensors
import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict, Field

from ..audio.frontend import FrontEnd, LevelTracker
from ..core.atomic import write_file
from ..core.errors import InputError, unknown_name
from ..core.formats import parse_json
from .conv_fsenet import ConvFSENet
from .dyncp import DynCPConvFSENet

METADATA_KEY = "stapes"
ARCHITECTURES: dict[str, Callable[..., torch.nn.Module]] = {
    "conv-fsenet": ConvFSENet,
    "conv-fsenet-dyncp": DynCPConvFSENet,
    "hearing-aid": partial(
        ConvFSENet, channels=48, inner_channels=128, stacks=1, blocks_per_stack=5, dilation_growth=3
    ),
}
# Eight times the frames, so the level moves an eighth as far in each.
OWN_FRONT_ENDS = {
    "hearing-aid": FrontEnd(
        fft_size=256, hop=32, window="low-delay", level=LevelTracker(attack=1 / 64, release=1 / 1024)
    )
}

Width = Annotated[float, Field(gt=0, le=1)]


class ModelSpec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = 1
    architecture: str = "conv-fsenet"
    sizes: dict[str, Annotated[int, Field(gt=0, le=4096)]] = {}
    widths: tuple[Width, ...] = Field(default=(1.0, 0.5, 0.25), min_length=1)
    front_end: FrontEnd = Field(default_factory=lambda given: OWN_FRONT_ENDS.get(given["architecture"], FrontEnd()))

    def build(self) -> torch.nn.Module:
        if self.architecture not in ARCHITECTURES:
            raise unknown_name("architecture", self.architecture, ARCHITECTURES)
        return ARCHITECTURES[self.architecture](bins=self.front_end.bins, **self.sizes)


@dataclass(frozen=True)
class Checkpoint:
    spec: ModelSpec
    network: torch.nn.Module

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        tensors, metadata = read_safetensors(path)
        spec = parse_json(ModelSpec, metadata, path)
        try:
            network = spec.build()
            network.load_state_dict(tensors)
        except (TypeError, RuntimeError) as error:
            raise InputError(f"the weights in {path} do not fit the {spec.architecture} that it describes") from error
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise InputError(f"{path} holds weights that are NaN or infinite")
        return cls(spec, network.eval())

    def save(self, path: Path) -> None:
        write_safetensors(path, self.network.state_dict(), self.spec)


def read_safetensors(path: Path) -> tuple[dict[str, torch.Tensor], str]:
    try:
        with safetensors.safe_open(path, "pt") as source:
            metadata = source.metadata() or {}
            tensors = {name: source.get_tensor(name) for name in source.keys()}  # noqa: SIM118 (not a dict)
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is not a whole safetensors file: {error}") from error
    if METADATA_KEY not in metadata:
        raise InputError(f"{path} was not written by `stapes train`")
    return tensors, metadata[METADATA_KEY]


def write_safetensors(path: Path, tensors: dict[str, torch.Tensor], description: BaseModel) -> None:
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_file(path, safetensors.torch.save(on_cpu, {METADATA_KEY: description.model_dump_json()}))
