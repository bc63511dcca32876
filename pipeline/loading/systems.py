"""The ways in which a model can enhance audio, in float and in the firmware: its widths, or its schedule."""

from collections.abc import Callable
from functools import partial

from ...audio.front_ends.blocks import BlockFrontEnd
from ...audio.streaming import FrameLoop
from ...export.variant import width_name
from ...firmware_harness.runners.host import HostFirmware
from .build import build
from .model import Loaded, Model, float_loops
from .product import loops_at_rate
from .sampling import BlockLoops, firmware_block_loops, float_block_loops

Loops = Callable[[], Callable[[], FrameLoop]]
"""It can be sent to the worker that will call it. It returns a maker of fresh frame loops."""


def _streams(firmware: HostFirmware, width: int) -> Callable[[], FrameLoop]:
    return partial(firmware.stream, width)


def _at_rate(model: Loaded, loops: Loops) -> Loops:
    return partial(loops_at_rate, model.product_front_end(), loops) if model.product_rate else loops


def float_systems(model: Loaded) -> dict[str, Loops]:
    """List the ways to enhance in float. By name. Empty for a model that came quantized alone."""
    if model.floats and model.blocks:
        return _in_blocks(model, float_blocks(model, model.blocks))
    return {each.variant.name: _at_rate(model, partial(float_loops, each.path.absolute())) for each in model.floats}


def firmware_systems(model: Model, is_fine: bool = False) -> dict[str, Loops]:
    """List the ways to enhance in the firmware. `is_fine` is for audio of over 16 bits."""
    model = build(model, 32) if is_fine else model
    if model.blocks:
        return _in_blocks(model, firmware_blocks(model, model.blocks))
    return {each.variant.name: partial(_streams, model.host, index) for index, each in enumerate(model.quantized)}


def float_blocks(model: Loaded, front_end: BlockFrontEnd) -> Callable[[], BlockLoops]:
    """Give what opens a model's float loops, under any schedule. It can be sent to a worker."""
    files = {each.variant.width: each.path.absolute() for each in model.require_floats()}
    return partial(float_block_loops, front_end, files, model.settings.seed)


def firmware_blocks(model: Model, front_end: BlockFrontEnd) -> Callable[[], BlockLoops]:
    """As `float_blocks`, for the firmware."""
    widths = [each.variant.width for each in model.quantized]
    return partial(firmware_block_loops, front_end, model.host, widths, model.settings.seed)


def _scheduled(loops: Callable[[], BlockLoops], schedule: tuple[float, ...]) -> Callable[[], FrameLoop]:
    return partial(loops(), schedule)


def _in_blocks(model: Loaded, loops: Callable[[], BlockLoops]) -> dict[str, Loops]:
    name = "schedule" if model.require_front_end().has_sampler else width_name(model.schedule[0])
    return {name: _at_rate(model, partial(_scheduled, loops, model.schedule))}
