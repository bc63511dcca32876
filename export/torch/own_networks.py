"""One width of a network that Stapes trained, as a float graph for its front end."""

from collections.abc import Callable
from typing import Any

import torch

from ...audio.front_ends.blocks import BlockFrontEnd
from ...audio.front_ends.features import FrontEnd
from ...audio.front_ends.kinds import AnyFrontEnd
from ...audio.front_ends.plain import PlainFrontEnd
from ...graph.ir import Graph
from ...graph.passes.cleaning import divide_once, named_by_layer
from ...graph.passes.windows import with_sliding_windows
from ..foreign import with_front_end
from ..onnx.reader import read_onnx
from .exporting import to_onnx
from .factory import TorchModel, failures_of
from .original import TorchOriginal

ORIGIN = "the checkpoint"


class _AtWidth(torch.nn.Module):
    def __init__(self, network: torch.nn.Module, width: float, adds_batch: bool = False) -> None:
        super().__init__()
        self.wrapped, self._width, self._adds_batch = network, width, adds_batch

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        if self._adds_batch:
            return self.wrapped(inputs[0][None], self._width)[0]
        return self.wrapped(*inputs, self._width)


def graph_of(network: torch.nn.Module, front_end: AnyFrontEnd, width: float) -> Graph:
    """Export one width of a network that Stapes trained."""
    return _BY_KIND[front_end.kind](network.eval(), front_end, width)


def _on_features(network: torch.nn.Module, front_end: FrontEnd, width: float) -> Graph:
    frame = torch.zeros(1, front_end.feature_count)
    model = TorchModel(
        ORIGIN, _AtWidth(network, width, adds_batch=True), {"frames": frame}, {"frames": 0}, (), ("features", "mask")
    )
    return with_sliding_windows(with_front_end([TorchOriginal(model)], front_end).graph)


def _on_spectra(network: torch.nn.Module, front_end: PlainFrontEnd, width: float) -> Graph:
    model = TorchModel(
        ORIGIN, _AtWidth(network, width), {"frames": torch.zeros(1, 4, 1, front_end.bins)}, {"frames": 2}
    )
    return with_front_end([TorchOriginal(model)], front_end).graph


def _on_blocks(network: torch.nn.Module, front_end: BlockFrontEnd, width: float) -> Graph:
    example = {"planes": torch.zeros(1, 4, front_end.block_frames, front_end.stft.bins)}
    example |= {"time": torch.ones(1)} if front_end.sde else {}
    with failures_of(ORIGIN, "export"), torch.no_grad():
        exported = to_onnx(_AtWidth(network, width), list(example.values()), list(example), ["output"], ORIGIN)
    graph = divide_once(named_by_layer(read_onnx(exported, ORIGIN)))
    graph.inputs[0].stage = graph.outputs[0].stage = 0
    return graph


_BY_KIND: dict[str, Callable[[torch.nn.Module, Any, float], Graph]] = {
    "features": _on_features,
    "bands": _on_features,
    "plain": _on_spectra,
    "blocks": _on_blocks,
}
