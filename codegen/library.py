"""The C library's files, for a network alone or with its frame loop."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from ..audio.frontend import AnyFrontEnd
from ..graph.ir import Graph
from ..graph.probes import Probes
from . import InstructionSet
from .c_text import render
from .front_end import integer_front_end
from .network import Network
from .probes import constant_names

NAME = "stapes"


@dataclass(frozen=True)
class Library:
    files: dict[str, str]
    network: Network
    front_end: AnyFrontEnd | None
    # Which of the frame loop's two entries a harness should drive.
    pcm_bits: Literal[16, 32] = 16

    @property
    def entry(self) -> str:
        """The function that runs one frame."""
        if self.front_end is None:
            return f"{NAME}_network_step"
        return f"{NAME}_process" + "_32" * (self.pcm_bits == 32)


def generate_library(
    graphs: Mapping[str, Graph],
    front_end: AnyFrontEnd | None,
    instruction_set: InstructionSet,
    probes: Probes | None = None,
) -> Library:
    """`graphs` holds the quantized widths by name, widest first."""
    network = Network(graphs, instruction_set, front_end.stages if front_end else 1, probes)
    values = {"name": NAME, "network": network, "instruction_set": instruction_set}
    values["probes"] = list(zip(constant_names(probes), probes.outputs, strict=True)) if probes else []
    templates = {f"{NAME}_{part}": part for part in ("network.h", "network.c", "weights.h", "kernels.h", "lanes.h")}
    if network.has_reals:
        templates[f"{NAME}_reals.h"] = "reals.h"
    if front_end is not None:
        widest = next(iter(graphs.values()))
        values["front"] = integer_front_end(front_end, widest.plain_inputs, widest.stage_outputs)
        templates |= {
            f"{NAME}.h": "api.h",
            f"{NAME}.c": "frame_loop.c",
            f"{NAME}_fft.h": "fft.h",
            f"{NAME}_tables.h": "tables.h",
        }
    return Library({file: render(template, **values) for file, template in templates.items()}, network, front_end)
