"""A model at each stage: `Loaded`, `Quantized` and `Model`. Each is frozen, and holds all of the one before."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ...audio import BUNDLED_AUDIO
from ...audio.front_ends.blocks import BlockFrontEnd
from ...audio.front_ends.kinds import AnyFrontEnd, FirmwareFrontEnd
from ...audio.front_ends.rates import AtRate, at_rate
from ...audio.streaming import FrameLoop
from ...codegen import InstructionSet
from ...codegen.front_ends.sampler import Sampler
from ...codegen.library import DEFAULT_NAME, Library, generate_library
from ...codegen.plan.residence import SpareRam
from ...core.errors import InputError
from ...export.factory import Factory
from ...export.tflite.reader import read_tflite_file
from ...export.variant import Variant, width_name
from ...firmware_harness.runners.host import HostFirmware
from ...firmware_harness.targets.devices import Device
from ...graph.gating.probes import Probes
from ..settings import Settings
from .placing import own_weights_in_ram, spare_ram

DEMO_CLIP = BUNDLED_AUDIO / "demo" / "noisy" / "water.flac"
FRONT_END_FLAGS = "--io, --fft, --hop and --window"


@dataclass(frozen=True)
class Stored:
    """A width, and the TFLite file that it was read from."""

    variant: Variant
    path: Path


def read_widths(paths: Sequence[Path]) -> list[Stored]:
    """Read TFLite files, widest first."""
    return sorted((Stored(read_tflite_file(path), path) for path in paths), key=lambda stored: -stored.variant.width)


def chosen_widths(available: list[Stored], settings: Settings) -> list[Stored]:
    """Keep the widths that the settings ask for."""
    widths = [each.variant.width for each in available]
    for width in settings.widths if available else ():
        if width not in widths:
            known = ", ".join(f"{each:g}" for each in widths)
            raise InputError(f"{settings.model} has no width {width:g}; it has {known}")
    return [each for each in available if each.variant.width in (settings.widths or widths)]


@dataclass(frozen=True)
class Loaded:
    """What `load` gives. Every list of widths has the widest first."""

    settings: Settings
    name: str
    source: Path | Factory
    all_floats: list[Stored]
    """Empty for a model that came quantized alone."""
    floats: list[Stored]
    """The chosen ones of those."""
    already_quantized: list[Stored]
    """The chosen widths that came quantized, unless the settings ask to quantize anew."""
    schedule: tuple[float, ...]
    """The width of each step, or empty for a model that streams."""
    arrays: Mapping[str, np.ndarray] | None
    """Frames of its inputs, to calibrate a network with no front end."""
    advice: Callable[[], str]
    """Tries front ends on a model that has none, and gives the end of an error's message."""
    product_rate: int | None = field(default=None, kw_only=True)
    """The rate of the audio that the firmware takes, if one was set."""

    @property
    def front_end(self) -> AnyFrontEnd | None:
        """That of every width, or None for a bare network."""
        return (self.already_quantized or self.floats)[0].variant.front_end

    @property
    def blocks(self) -> BlockFrontEnd | None:
        """The front end of a model that works in blocks."""
        return self.front_end.blocks if self.front_end else None

    def require_front_end(self) -> AnyFrontEnd:
        """Give the front end, for a job that needs audio."""
        if self.front_end is None:
            raise InputError(
                f"{self.source} carries no front end, so it cannot process audio; give {FRONT_END_FLAGS}{self.advice()}"
            )
        return self.front_end

    def product_front_end(self) -> AnyFrontEnd | AtRate:
        """Give the front end at the product's rate, which is what the firmware and the float loops take."""
        return at_rate(self.require_front_end(), self.product_rate)

    def require_floats(self) -> list[Stored]:
        """Give the chosen float widths, for a job that needs them."""
        if not self.floats:
            raise InputError(f"{self.source} holds no float model, only an int8 one")
        return self.floats


@dataclass(frozen=True)
class Quantized(Loaded):
    """What `quantize` gives."""

    quantized: list[Stored]
    """The chosen widths. Their activations may have any precision."""
    probes: Probes | None

    @property
    def frame_loop(self) -> FirmwareFrontEnd | None:
        """The front end of the C, at the product's rate. None for a network alone, or one that works in blocks."""
        own = self.quantized[0].variant.frame_loop
        return own and at_rate(own, self.product_rate)

    @property
    def identities(self) -> list[int]:
        """The numbers by which a board says which widths it holds."""
        probes = self.probes.model_dump_json().encode() if self.probes else b""
        rate = str(self.product_rate if isinstance(self.frame_loop, AtRate) else "").encode()
        return [zlib.crc32(each.path.read_bytes() + probes + rate) for each in self.quantized]

    @property
    def weights_in_ram(self) -> int:
        """The most bytes of constants that may lie in RAM: as the settings say, or else as its folder does."""
        given = self.settings.weights_in_ram
        return own_weights_in_ram(self.source) if given is None else int(given)

    def library(
        self,
        instruction_set: InstructionSet,
        widths: Sequence[Stored] = (),
        name: str = DEFAULT_NAME,
        spare: SpareRam | None = None,
    ) -> Library:
        """Generate the C for these widths, or for all the chosen ones."""
        graphs = {each.variant.name: each.variant.graph for each in widths or self.quantized}
        # A build without some of the widths is only there to be measured.
        steps = [each if each in graphs else next(iter(graphs)) for each in map(width_name, self.schedule)]
        sampler = self.blocks and Sampler(self.blocks, steps, next(iter(graphs.values())))
        return generate_library(graphs, self.frame_loop, instruction_set, self.probes, name, spare, sampler)

    def library_for(self, device: Device, widths: Sequence[Stored] = (), name: str = DEFAULT_NAME) -> Library:
        """As `library`, for the device's core, and with constants in its RAM if any may go there."""
        return self.library(device.processor.instruction_set, widths, name, spare_ram(device, self.weights_in_ram))


@dataclass(frozen=True)
class Model(Quantized):
    """What `build` gives: the firmware too, ready to run on this machine."""

    host: HostFirmware


def float_loops(path: Path) -> Callable[..., FrameLoop]:
    """Give a maker of fresh frame loops for the float model in a TFLite file."""
    from ...export.tflite.runtime import Runtime

    return Runtime(path.read_bytes()).frame_loop
