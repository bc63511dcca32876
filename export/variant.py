"""One width of a model, and the description that its exported files carry."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, Field

from ..audio.frontend import AnyFrontEnd, PlainFrontEnd
from ..graph.ir import Graph
from .precision_report import PrecisionReport

METADATA_KEY = "stapes"


def width_name(width: float) -> str:
    return f"w{width * 100:g}".replace(".", "_")


class Description(BaseModel):
    # 2 is for a plain front end, which releases that know only 1 cannot run.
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

    def description(self) -> str:
        states = [(state.input.name, state.output.name) for state in self.graph.states]
        return Description(
            format=2 if isinstance(self.front_end, PlainFrontEnd) else 1,
            width=self.width,
            front_end=self.front_end,
            states=states,
            precision=self.precision,
        ).model_dump_json()
