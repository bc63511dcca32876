"""Builds a quantized model's firmware for this machine."""

from dataclasses import fields, replace
from typing import Literal

from ...core.progress import Progress, silent
from ...firmware_harness.runners.host import HostFirmware, host_instruction_set
from ..settings import Settings
from .load import load
from .model import Model, Quantized
from .quantize import quantized


def build(model: Quantized, pcm_bits: Literal[16, 32] = 16, progress: Progress = silent) -> Model:
    """Compile it, to be called through the entry for samples of `pcm_bits`."""
    progress("compile", 0, 1)
    # Each stream on this machine sets its own schedule, so one build serves them all.
    unscheduled = replace(model, schedule=(model.quantized[0].variant.width,))
    library = replace(unscheduled.library(host_instruction_set()), pcm_bits=pcm_bits)
    earlier = {each.name: getattr(model, each.name) for each in fields(Quantized)}
    host = HostFirmware(library)
    progress("compile", 1, 1)
    return Model(**earlier, host=host)


def built(settings: Settings, progress: Progress = silent) -> Model:
    """Load, quantize and build."""
    return build(quantized(load(settings, progress), progress), progress=progress)
