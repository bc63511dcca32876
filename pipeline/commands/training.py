"""Trains one of Stapes's architectures, or a user's torch model."""

import copy
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from ...audio.front_ends.plain import PlainFrontEnd
from ...core.atomic import write_file
from ...core.errors import InputError
from ...core.progress import NOTICES, Progress, silent
from ...export.factory import Factory
from ...export.torch.factory import build_models
from ...export.torch.whole_clips import WholeClips
from ...export.variant import width_name
from ...models.checkpoint import ModelSpec, UsersSpec, load_weights, tensors_to_store
from ...training import loop
from ...training.settings import TrainingSettings
from ...training.users_model import SharedWidths, UsersModel
from ...training.validation import Validation
from ..loading.load import load
from ..loading.locating import EXPORT_FOLDER, locate, mark_as_exported
from ..loading.telling import told_by
from ..settings import FRONT_END_KEYS, Settings
from .folder import check_free
from .stages import export

MODEL_KEYS = (*FRONT_END_KEYS, "states", "set", "shape", "start", "widths")


def train(
    spec: ModelSpec | Settings | Any,
    settings: TrainingSettings,
    out: Path,
    progress: Progress = silent,
    on_validation: Callable[[Validation], object] = lambda _: None,
) -> Path:
    """Train, or go on with the run in `out`. Returns the best checkpoint, which every command takes as a model.

    `spec` is one of Stapes's architectures, or `Settings` with a torch model and its front end, or such a model alone.
    """
    if isinstance(spec, ModelSpec):
        return loop.train(spec, settings, Path(out), progress, on_validation)
    model, out = _seeded(spec if isinstance(spec, Settings) else Settings(model=spec), settings), Path(out)
    check_free(out / EXPORT_FOLDER, [])
    clips, trainee = _opened(model, progress)
    checkpoint = loop.train(trainee, settings, out, progress, on_validation)
    if os.environ.get("RANK", "0") == "0":
        load_weights(checkpoint, trainee.network.cpu())
        trainee.network.hand_down()
        for width, each in clips.items():
            weights = tensors_to_store(each.module.eval().state_dict())
            write_file(out / "weights" / f"{width_name(width)}.safetensors", safetensors.torch.save(weights))
        export(model.model_copy(update={"out": out / EXPORT_FOLDER}), progress)
        mark_as_exported(checkpoint)
    return checkpoint


def run_name_of(model: str) -> str | None:
    """Name the folder of a run on `module:factory`. None for any other model."""
    factory = Factory.parse(model)
    return factory and f"{Path(factory.module).name.removesuffix('.py')}-{factory.function}"


def _seeded(model: Settings, settings: TrainingSettings) -> Settings:
    """What describes the model alone, with its modules built once, from the run's seed."""
    if not isinstance(factory := locate(model.model), Factory):
        raise InputError(f"{model.model} is not torch code; train an architecture, or a model named as module:factory")
    if model.second_stage:
        raise InputError("training takes one stage; leave out --second-stage, in stapes.toml too")
    if (channels := len(model.audio) or model.channels or 1) > 1 and not settings.clean:
        raise InputError(
            f"{factory} takes {channels} channels, and Stapes mixes only one; "
            f"train it on pairs, with --clean and --noisy, whose noisy files have {channels}"
        )
    # The user's module may draw numbers as it is imported, which it is only once in a process.
    torch.manual_seed(settings.seed)
    factory.load()
    torch.manual_seed(settings.seed)
    built = replace(factory, built=copy.deepcopy(build_models(factory)))
    return Settings(model=built, **{key: getattr(model, key) for key in MODEL_KEYS})


def _opened(model: Settings, progress: Progress) -> tuple[dict[float, WholeClips], UsersModel]:
    """It is imported first, so that one that `deploy` would refuse is refused before the long run."""
    factory = model.model
    assert isinstance(factory, Factory)
    loaded, told, built = load(model, progress), told_by(model, None), build_models(factory)
    front_end = loaded.require_front_end().as_given()
    assert isinstance(front_end, PlainFrontEnd)
    variants = [each.variant for each in loaded.floats]
    clips = {each.width: WholeClips(built[each.width], front_end, told, each.wiring[0]) for each in variants}
    network, widest = SharedWidths(clips), clips[max(clips)]
    if not any(each.requires_grad for each in network.parameters()):
        raise InputError(f"{factory} has no weights to train")
    if widest.side_outputs:
        NOTICES.info(f"The loss is on the audio alone, so nothing trains {', '.join(map(repr, widest.side_outputs))}.")
    if widest.delay:
        NOTICES.info(f"The model delays the audio by {widest.delay} samples, and the loss allows for that.")
    if not widest.takes_batches:
        NOTICES.info(f"{factory} takes no batch, so its examples run one at a time, which is slower.")
    spec = UsersSpec(
        model=factory.function,
        widths=tuple(clips),
        front_end=PlainFrontEnd(**front_end.model_dump(exclude={"look_ahead", "mask_lag"})),
        features=model.features,
    )
    return clips, UsersModel(spec, network)
