"""One width of a model, and the description that its exported files carry."""

import operator
import re
from dataclasses import dataclass, field
from typing import Literal, cast

from pydantic import BaseModel, Field

from ..audio.front_ends.kinds import AnyFrontEnd, StreamingFrontEnd
from ..graph.ir import Graph, Turn
from ..graph.passes.cleaning import part_for
from .precision_report import PrecisionReport
from .wiring import Wiring

METADATA_KEY = "stapes"


def width_name(width: float) -> str:
    """Name a width, as in `w50` for 0.5."""
    return f"w{width * 100:g}".replace(".", "_")


class Description(BaseModel):
    """Format 1 has a front end like `conv-fsenet`'s or none, 2 adds the others, and 3 the last five fields."""

    format: Literal[1, 2, 3] = 1
    width: float = Field(gt=0, le=1)
    front_end: AnyFrontEnd | None
    states: list[tuple[str, str]]
    precision: PrecisionReport | None = None
    wiring: tuple[Wiring, ...] = Field(default=(), exclude_if=operator.not_)
    loops: list[str] = Field(default=[], exclude_if=operator.not_)
    stated_types: dict[str, str] = Field(default={}, exclude_if=operator.not_)
    stages: dict[str, int] = Field(default={}, exclude_if=operator.not_)
    """Of the audio ports. Without them, the first ports that are not states are each stage's in turn."""
    starts: dict[str, list[float]] = Field(default={}, exclude_if=operator.not_)
    """With no front end, a state's own first values. Its ports hold its distance from them."""

    def mark_stages(self, graph: Graph) -> None:
        """Give the audio ports of a graph that has its states their stages. In place."""
        for ports in (graph.plain_inputs, graph.plain_outputs):
            in_turn = {port.name: at for at, port in enumerate(ports[: self.front_end.stages if self.front_end else 0])}
            for port in ports:
                port.stage = (self.stages or in_turn).get(port.name)
        # A user's own file may hold its channels in another order.
        channels = (port for name in self.stages for port in graph.named([name]))
        graph.inputs = list(dict.fromkeys([*channels, *graph.inputs]))

    def turn_of(self, name: str) -> Turn | None:
        """Find the part that a tensor has in a loop. Before format 3 its name alone said so."""
        found = re.fullmatch(r"(.*)/([^/]*)@(\d+|start|all)", name)
        return Turn(*found.groups()) if found and (self.format < 3 or found[1] in self.loops) else None

    def stated_type_of(self, name: str) -> str | None:
        return "int8" if self.format < 3 and ":stated range" in name else self.stated_types.get(name)


@dataclass(frozen=True)
class Variant:
    """One width's graph, with its front end and what is known of its making."""

    graph: Graph
    width: float = 1.0
    front_end: AnyFrontEnd | None = None
    # By name, the ports that are float32 or uint8 in the model file, though the graph and its C use int8.
    port_types: dict[str, str] = field(default_factory=dict)
    precision: PrecisionReport | None = None
    wiring: tuple[Wiring, ...] = ()
    starts: dict[str, list[float]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return width_name(self.width)

    @property
    def frame_loop(self) -> StreamingFrontEnd | None:
        """The front end, unless it works in blocks, whose loop is of another kind."""
        return None if self.front_end is None or self.front_end.blocks else cast(StreamingFrontEnd, self.front_end)

    def description(self) -> str:
        states = [(state.input.name, state.output.name) for state in self.graph.states]
        is_format_1 = self.front_end is not None and self.front_end.kind == "features"
        ports = self.graph.inputs + self.graph.outputs if self.front_end else []
        return Description(
            format=1 if is_format_1 else 3,
            width=self.width,
            front_end=self.front_end,
            states=states,
            precision=self.precision,
            wiring=self.wiring,
            starts=self.starts,
            loops=list(dict.fromkeys(node.loop for node in self.graph.nodes if node.loop)),
            stated_types={node.name: node.stated_type for node in self.graph.nodes if node.stated_type},
            stages={} if is_format_1 else {port.name: at for port in ports if (at := port.stage) is not None},
        ).model_dump_json()


def stages_of(variant: Variant) -> list[Graph]:
    """Take a width apart into its stages, each with its side outputs. Ports that nothing reads go with the first."""
    graph, front_end = variant.graph, variant.front_end
    if front_end is None:
        return [graph]
    ports, stages = {port.name: port for port in graph.outputs}, list[Graph]()
    for stage, result in enumerate(graph.stage_outputs):
        stages.append(
            part_for(graph, [result, *(ports[each.name] for each in front_end.side_outputs if each.stage == stage)])
        )
    for port in graph.plain_inputs:
        if not any(port in each.inputs for each in stages):
            stages[port.stage or 0].inputs.append(port)
    return stages
