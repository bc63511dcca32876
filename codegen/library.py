"""The C library's files, for a network alone or with its frame loop."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from ..audio.front_ends.kinds import FirmwareFrontEnd
from ..graph.gating.probes import Probes
from ..graph.ir import Graph
from . import InstructionSet
from .c_text import constant_names, render
from .front_ends.constants import IntegerFrontEnd
from .front_ends.kinds import integer_front_end
from .front_ends.sampler import Sampler
from .network import Network
from .plan.residence import SpareRam, choose_for_ram

DEFAULT_NAME = "stapes"
BUILD_ID_DIGITS = 16


@dataclass(frozen=True)
class Library:
    """The generated files by name, and what they were made from."""

    files: dict[str, str]
    network: Network
    front_end: FirmwareFrontEnd | None
    name: str
    probes: Probes | None
    # Which of the frame loop's two entries a harness should drive.
    pcm_bits: Literal[16, 32] = 16
    in_ram: frozenset[str] = frozenset()
    """The constant arrays that start-up code copies to RAM."""
    build_id: str = ""
    """A hash of the files as they were generated."""
    sampler: Sampler | None = None
    """The loop of a model that works in blocks. It has no `front_end`, since its frame is one call of the network."""

    @property
    def needs_fpu(self) -> bool:
        """Whether its measured speed needs the FPU switched on."""
        return self.network.shared.isa.needs_fpu(self.network.has_reals)

    @property
    def entry(self) -> str:
        """The function that runs one frame."""
        if self.front_end is None:
            return f"{self.name}_network_step"
        return f"{self.name}_process" + "_32" * (self.pcm_bits == 32)


def generate_library(
    graphs: Mapping[str, Graph],
    front_end: FirmwareFrontEnd | None,
    instruction_set: InstructionSet,
    probes: Probes | None = None,
    name: str = DEFAULT_NAME,
    spare_ram: SpareRam | None = None,
    sampler: Sampler | None = None,
) -> Library:
    """Generate the C library.

    `graphs` holds the quantized widths by name, widest first. `name` begins every file's and symbol's name.
    """
    network = Network(graphs, instruction_set, front_end.stages if front_end else 1, probes)
    front = integer_front_end(front_end, next(iter(graphs.values()))) if front_end else None
    in_ram = _chosen_for_ram(network, front, spare_ram) if spare_ram else frozenset[str]()
    values = {"name": name, "network": network, "isa": network.shared.isa, "front": front, "in_ram": in_ram}
    probed = probes.outputs if probes else []
    values["probes"] = list(zip(constant_names([each.name for each in probed], ("COUNT", "ONE")), probed, strict=True))
    templates = {f"{name}_{part}": part for part in ("network.h", "network.c", "weights.h", "kernels.h", "lanes.h")}
    if network.has_reals:
        templates[f"{name}_reals.h"] = "reals.h"
    if in_ram:
        templates[f"{name}_in_ram.h"] = "in_ram.h"
    if front_end is not None:
        templates |= {
            f"{name}.h": "api.h",
            f"{name}.c": "frame_loop.c",
            f"{name}_blocks.h": "blocks.h",
            f"{name}_fft.h": "fft.h",
            f"{name}_tables.h": "tables.h",
        }
    files = {file: render(template, **values) for file, template in templates.items()}
    if sampler is not None:
        parts = {".h": "sampler.h", ".c": "sampler.c", "_spectrogram.h": "spectrogram.h", "_tables.h": "tables.h"}
        files |= {name + end: render(part, name=name, front=sampler, in_ram=()) for end, part in parts.items()}
    build_id = hashlib.sha256("".join(files.values()).encode()).hexdigest()[:BUILD_ID_DIGITS]
    files[f"{name}_build.h"] = render("build.h", name=name, build_id=build_id)
    return Library(files, network, front_end, name, probes, in_ram=in_ram, build_id=build_id, sampler=sampler)


def _chosen_for_ram(network: Network, front: IntegerFrontEnd | None, spare: SpareRam) -> frozenset[str]:
    before, after = front.reads() if front else ([], [])
    frames = [[*before, *width.reads, *after] for width in network.widths]
    arrays = network.shared.constants | (front.tables if front else {})
    return choose_for_ram(arrays, frames, spare, network.shared.isa.weights_alignment)
