"""Checkpoints: a safetensors file whose metadata says how to rebuild the network. Loading runs no code."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import safetensors
import safetensors.torch
import torch
from pydantic import BaseModel, Field

from ..audio.front_ends.kinds import AnyFrontEnd
from ..audio.front_ends.plain import PlainFrontEnd
from ..core.atomic import write_file
from ..core.errors import InputError, unknown_name
from ..core.formats import UserFields, parse_json
from .architectures import ARCHITECTURES, Architecture

METADATA_KEY = "stapes"
USERS_ARCHITECTURE = "module:factory"

Width = Annotated[float, Field(gt=0, le=1)]
Size = Annotated[int, Field(ge=0, le=4096)]


class ModelSpec(UserFields):
    """`sizes` change the architecture's own. A switch is one or zero."""

    format: Literal[1] = 1
    architecture: str = "conv-fsenet"
    sizes: dict[str, Size | Annotated[tuple[Size, ...], Field(min_length=1, max_length=16)]] = {}
    widths: tuple[Width, ...] = Field(default_factory=lambda given: _architecture(given).widths, min_length=1)
    front_end: AnyFrontEnd = Field(default_factory=lambda given: _architecture(given).front_end)

    def build(self) -> torch.nn.Module:
        try:
            return _architecture(dict(self)).build(bins=self.front_end.feature_count, **self.sizes)
        except (TypeError, ValueError, ArithmeticError, IndexError) as error:
            raise InputError(f"cannot build {self.architecture} with the sizes {self.sizes}: {error}") from error


class UsersSpec(UserFields):
    """A user's torch model. `model` is a name to show, and nothing is ever imported by it."""

    format: Literal[1] = 1
    architecture: Literal["module:factory"] = USERS_ARCHITECTURE
    model: str
    widths: tuple[Width, ...]
    front_end: PlainFrontEnd
    features: str | None = None


def _architecture(fields: dict[str, Any]) -> Architecture:
    if (name := fields["architecture"]) not in ARCHITECTURES:
        raise unknown_name("architecture", name, ARCHITECTURES)
    return ARCHITECTURES[name]


@dataclass(frozen=True)
class Checkpoint:
    """A trained network and its description."""

    spec: ModelSpec
    network: torch.nn.Module

    @classmethod
    def load(cls, path: Path) -> Checkpoint:
        tensors, metadata = read_safetensors(path)
        if f'"{USERS_ARCHITECTURE}"' in metadata:
            raise InputError(
                f"{path} is from a run on torch code, and no export of it lies beside it; "
                "run the same `stapes train` again, with --steps 1 to export it as it is"
            )
        spec = parse_json(ModelSpec, metadata, path)
        try:
            network = spec.build()
            network.load_state_dict(tensors)
        except RuntimeError as error:
            raise InputError(f"the weights in {path} do not fit the {spec.architecture} that it describes") from error
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise InputError(f"{path} holds weights that are NaN or infinite")
        return cls(spec, network.eval())

    def save(self, path: Path) -> None:
        write_safetensors(path, self.network.state_dict(), self.spec)


def read_safetensors(path: Path) -> tuple[dict[str, torch.Tensor], str]:
    """Read a file's tensors, and the description that Stapes stored with them."""
    try:
        with safetensors.safe_open(path, "pt") as source:
            metadata = source.metadata() or {}
            tensors = {name: source.get_tensor(name) for name in source.keys()}  # noqa: SIM118 (not a dict)
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is not a whole safetensors file: {error}") from error
    if METADATA_KEY not in metadata:
        raise InputError(f"{path} was not written by `stapes train`")
    return tensors, metadata[METADATA_KEY]


def load_weights(path: Path, network: torch.nn.Module) -> None:
    """Give a network the weights in a checkpoint."""
    fill(network, read_safetensors(path)[0], path)


def fill(network: torch.nn.Module, tensors: dict[str, torch.Tensor], origin: Path) -> None:
    """Give a network all its weights, or say which do not fit."""
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        raise InputError(
            f"{origin} holds the weights of another model: {str(error).splitlines()[-1].strip()[:300]}"
        ) from error


def tensors_to_store(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Copy tensors to the CPU. safetensors refuses any that share memory, as tied weights do."""
    return {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()
    }


def write_safetensors(path: Path, tensors: dict[str, torch.Tensor], description: BaseModel) -> None:
    """Write tensors and their description, whole or not at all."""
    write_file(path, safetensors.torch.save(tensors_to_store(tensors), {METADATA_KEY: description.model_dump_json()}))
