"""A width's firmware as its device would play it, with silence where a frame is late."""

from ..firmware_harness.host import HostFirmware
from ..firmware_harness.real_time import RealTimeStream
from ..graph.gating import masks_of
from .model import Model
from .report import VariantReport


def real_time_stream(model: Model, firmware: HostFirmware, index: int, measured: VariantReport) -> RealTimeStream:
    masks = masks_of(model.int8s[index].variant.graph) if measured.gating else []
    return RealTimeStream(firmware, index, [mask.tensor.name for mask in masks], measured.load())
