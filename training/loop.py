"""Trains every width of a slimmable network at once."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import torch
from torch.utils.data import DataLoader

from ..core.errors import InputError, ToolError
from ..core.progress import Progress, silent
from ..models import BUNDLED
from ..models.checkpoint import Checkpoint, ModelSpec
from .corpus import Corpus
from .examples import ExampleMixer
from .gating import GateTrainer
from .losses import EnhancementLoss
from .run_state import RunState
from .settings import TrainingSettings
from .validation import Validation, Validator

MODEL_FILE = "model.safetensors"
RESUME_FILE = "resume.safetensors"
WARM_UP_STEPS = 100
DECAY_SHARE = 0.8
WEIGHT_DECAY = 0.1
SAVE_EVERY = 200


def train(
    spec: ModelSpec,
    settings: TrainingSettings,
    out: Path,
    progress: Progress = silent,
    on_validation: Callable[[Validation], object] = lambda _: None,
) -> Path:
    """Train, or go on with the run in `out`. Returns the checkpoint with the lowest validation loss."""
    model_path, resume_path = out / MODEL_FILE, out / RESUME_FILE
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(settings.seed)
    network = spec.build().to(device)
    if settings.start_from and not resume_path.exists():
        _start_from(settings.start_from, spec, network)
    gates, optimisers = GateTrainer(network, settings.open_share), _optimisers(network)
    modules = {"network": network, "gates": gates}
    state = RunState(spec=spec, settings=settings)
    if resume_path.exists():
        state = state.resumed(resume_path, modules, optimisers)
    elif model_path.exists():
        raise InputError(f"{model_path} exists, with no {RESUME_FILE} to go on from; use another --out")
    if state.step >= settings.steps:
        return model_path

    mixer, validate = _data(spec, settings, progress)
    state.save(resume_path, modules, optimisers)
    loss_of = EnhancementLoss(spec.front_end).to(device)
    for features, noisy, clean in _batches(mixer, range(state.step, settings.steps), device):
        widths = _widths_of_step(spec.widths, state.step)
        with gates.watching(), torch.autocast(device.type, torch.bfloat16, enabled=_has_bfloat16(device)):
            masks = [network(features, width) for width in widths]
        # The multi-width loss: each width counts in proportion to its size.
        loss = loss_of(masks, noisy, clean) @ torch.tensor(widths, device=device)
        (loss + gates.loss(state.step / settings.steps)).backward()
        if not torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0).isfinite():
            raise ToolError(f"training diverged at step {state.step}; try a lower --learning-rate")
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = _learning_rate(settings, state.step)
            optimiser.step()
            optimiser.zero_grad()
        gates.shut_idle_gates()
        state.step += 1
        progress("train", state.step, settings.steps)
        if state.step % settings.validate_every == 0 or state.step == settings.steps:
            validation = validate(network, spec.widths, state.step)
            # A gated network scores best while its gates are still open, so its last step is the one to keep.
            if state.best_loss is None or validation.loss < state.best_loss or gates.has_gates:
                state.best_loss = validation.loss
                Checkpoint(spec, network).save(model_path)
            state.save(resume_path, modules, optimisers)
            on_validation(validation)
        elif state.step % SAVE_EVERY == 0:
            state.save(resume_path, modules, optimisers)
    return model_path


def _start_from(path: Path, spec: ModelSpec, network: torch.nn.Module) -> None:
    """Layers that the checkpoint lacks, such as gates, start afresh."""
    start, own = Checkpoint.load(BUNDLED.get(str(path), path)), network.state_dict()
    weights = start.network.state_dict()
    if start.spec.front_end != spec.front_end or any(
        name not in own or own[name].shape != value.shape for name, value in weights.items()
    ):
        raise InputError(f"the {start.spec.architecture} in {path} is no part of a {spec.architecture} of this size")
    network.load_state_dict(weights, strict=False)


def _optimisers(network: torch.nn.Module) -> list[torch.optim.Optimizer]:
    """Muon for the matrices, which it trains in far fewer steps than Adam does, and Adam for the rest."""
    matrices = [each for each in network.parameters() if each.ndim == 2]
    others = [each for each in network.parameters() if each.ndim != 2]
    return [
        torch.optim.Muon(matrices, weight_decay=WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=WEIGHT_DECAY),
    ]


def _learning_rate(settings: TrainingSettings, step: int) -> float:
    remaining = 1 - step / settings.steps
    return settings.learning_rate * min((step + 1) / WARM_UP_STEPS, 1, remaining / DECAY_SHARE)


def _widths_of_step(widths: tuple[float, ...], step: int) -> list[float]:
    """The widest in every step, and the others in turn."""
    widest, *others = sorted(widths, reverse=True)
    return [widest, others[step % len(others)]] if others else [widest]


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(present for name, present in torch.cpu.get_capabilities().items() if name.endswith("bf16"))


def _data(spec: ModelSpec, settings: TrainingSettings, progress: Progress) -> tuple[ExampleMixer, Validator]:
    def load(folders: list[Path]) -> Corpus:
        return Corpus.load(folders, spec.front_end.sample_rate, progress)

    def train_and_valid(folders: list[Path], valid_folders: list[Path]) -> tuple[Corpus, Corpus]:
        return (load(folders), load(valid_folders)) if valid_folders else load(folders).split()

    rooms = load(settings.rir) if settings.rir else None
    noise, valid_noise = train_and_valid(settings.noise, settings.valid_noise)
    speech, valid_speech = train_and_valid(settings.speech, settings.valid_speech)
    mixer = ExampleMixer(
        spec.front_end,
        speech,
        noise,
        rooms,
        batch_size=settings.batch_size,
        seconds=settings.seconds,
        seed=settings.seed,
    )
    return mixer, Validator(spec.front_end, valid_speech, valid_noise, settings.validation_clips)


def _batches(mixer: ExampleMixer, steps: range, device: torch.device) -> Iterator[list[torch.Tensor]]:
    # On a CPU, mixing in other processes would only take cores from the network.
    workers = min(os.cpu_count() or 1, 12) if device.type == "cuda" else 0
    for batch in DataLoader(cast(Any, mixer), batch_size=None, sampler=steps, num_workers=workers):
        yield [part.to(device) for part in batch]
