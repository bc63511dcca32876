"""One width of a model, and the description that its exported files carry."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, Field

from ..audio.blocks import BlockFrontEnd
from ..audio.frontend import AnyFrontEnd, FrontEnd, StreamingFrontEnd
from ..graph.ir import Graph
from .precision_report import PrecisionReport

METADATA_KEY = "stapes"


def width_name(width: float) -> str:
    return f"w{width * 100:g}".replace(".", "_")


class Description(BaseModel):
    # 2 is for a plain front end or one of blocks, which releases that know only 1 cannot run.
    format: Literal[1, 2] = 1
    width: float = Field(gt=0, le=1)
    front_end: AnyFrontEnd | None
    states: list[tuple[str, str]]
    precision: PrecisionReport | None = None


@dataclass(frozen=True)
class Variant:
    graph: Graph
    width: float = 1.0
    front_end: AnyFrontEnd | None = None
    # By name, the ports that are float32 or uint8 in the model file, though the graph and its C use int8.
    port_types: dict[str, str] = field(default_factory=dict)
    precision: PrecisionReport | None = None

    @property
    def name(self) -> str:
        return width_name(self.width)

    @property
    def frame_loop(self) -> StreamingFrontEnd | None:
        """The front end, unless it works in blocks, for which the C holds only the network."""
        return None if isinstance(self.front_end, BlockFrontEnd) else self.front_end

    def description(self) -> str:
        states = [(state.input.name, state.output.name) for state in self.graph.states]
        return Description(
            format=1 if isinstance(self.front_end, FrontEnd | None) else 2,
            width=self.width,
            front_end=self.front_end,
            states=states,
            precision=self.precision,
        ).model_dump_json()
