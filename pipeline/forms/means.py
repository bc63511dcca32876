"""The means that change a model: coarser activations, and then fewer and coarser weights."""

import hashlib
import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch

from ...core.cache import cache_root, locked, source_digest
from ...core.progress import NOTICES, Progress
from ...firmware_harness.targets.devices import Device
from ...fitting.audio_task import AudioTask
from ...fitting.costs import Cost
from ...fitting.pace import Pace
from ...fitting.shrinking import Shrinker
from ...fitting.tasks import ArrayTask
from ...fitting.teaching import Teacher
from ...graph.ops import WEIGHT_CHANNEL_AXIS
from .material import Material
from .trials import Trials, with_settings

DEFAULT_MINUTES = 15
TRAINING_SHARE = 0.42
"""Of the minutes. The rest is for building and judging, and for a slower machine."""
BUILDING_SECONDS_A_NODE = 0.02
"""They come off the minutes first, since a graph of many nodes is slow to quantize."""
LOOSER_TOLERANCE_DB = -18.0
WORTH_KEEPING = 0.97
"""A looser precision that does not fit stays for the later means only if it leaves under this share of the cycles."""
_NOT_OF_TRAINING = {"model", "second_stage", "out", "name", "calib", "clean", "noisy", "waive_sound"}


def loosen_precision(trials: Trials, device: Device, most_db: float) -> None:
    """Try coarser activations, unless the user has chosen them, or they could not be enough to matter."""
    loaded, before = trials.loaded, trials.last
    settings, graph = loaded.settings, before.model.quantized[0].variant.graph
    if settings.precision not in (None, "auto") or settings.tolerance_db is not None:
        return
    layers = {node.inputs[1]: node for node in graph.nodes if node.op in WEIGHT_CHANNEL_AXIS}
    is_too_large = sum(weights.size for weights in layers) > (device.allowed_flash or math.inf)
    is_all_int8 = all(node.inputs[0].dtype == "int8" for node in layers.values())
    if is_too_large or is_all_int8 or not (loaded.floats and loaded.front_end):
        return
    looser = replace(with_settings(loaded, tolerance_db=LOOSER_TOLERANCE_DB), already_quantized=[])
    form = trials.attempt(looser, "precision")
    helps = form.trial.verdict == "fits" or form.trial.cycles < WORTH_KEEPING * before.trial.cycles
    if helps and form.trial.is_within(most_db):
        trials.loaded, trials.last = looser, form


def shrink(trials: Trials, material: Material, widths: list[float], progress: Progress) -> Cost | None:
    """Prune, round and distil. The training's place is kept in the cache until it is done."""
    settings, stored = trials.loaded.settings, trials.loaded.floats[0]
    pace, taught = Pace.of(stored.variant, torch.cuda.is_available()), material.taught
    if settings.calib is None:
        NOTICES.info("It learns from the little audio that is bundled. Your own recordings, in --calib, do better.")
    key = hashlib.sha256(
        source_digest("audio", "graph", "export", "quantize", "codegen", "training", "fitting", "pipeline")
    )
    key.update(repr((pace, widths, settings.budget, settings.model_dump(exclude=_NOT_OF_TRAINING))).encode())
    for part in (
        stored.path.read_bytes(),
        *(each.tobytes() for each in (taught.values() if isinstance(taught, dict) else taught)),
    ):
        key.update(part)
    if isinstance(taught, dict):
        task = ArrayTask(stored.variant, pace, settings.seed, taught)
    else:
        task = AudioTask(stored.variant, pace, settings.seed, taught)
    folder = cache_root() / "fit" / key.hexdigest()[:32]
    whole = 60 * (settings.minutes or DEFAULT_MINUTES)
    aside = BUILDING_SECONDS_A_NODE * len(stored.variant.graph.nodes)
    seconds = TRAINING_SHARE * max(whole / 2, whole - aside)
    with locked(folder), _half_the_threads(), Teacher(task, seconds) as teacher:
        least = Shrinker(teacher, trials.standing(trials.last), trials, widths, folder, progress).run(seconds)
        shutil.rmtree(folder, ignore_errors=True)
    return least


@contextmanager
def _half_the_threads() -> Iterator[None]:
    """The teacher takes the other half."""
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, threads // 2))
    try:
        yield
    finally:
        torch.set_num_threads(threads)
