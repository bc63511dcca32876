"""All that a stopped run needs to go on exactly where it was."""

from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import BaseModel, Field

from ..core.errors import InputError
from ..core.formats import parse_json
from ..models.checkpoint import ModelSpec, UsersSpec, fill, read_safetensors, write_safetensors
from .settings import TrainingSettings

Modules = dict[str, torch.nn.Module]


class RunState(BaseModel):
    """How far a run has come, stored so that it can go on."""

    format: Literal[1] = 1
    spec: UsersSpec | ModelSpec = Field(union_mode="left_to_right")
    settings: TrainingSettings
    step: int = 0
    best_loss: float | None = None

    def save(self, path: Path, modules: Modules, optimisers: list[torch.optim.Optimizer]) -> None:
        tensors = {
            f"{owner}/{name}": value for owner, module in modules.items() for name, value in module.state_dict().items()
        }
        for index, optimiser in enumerate(optimisers):
            for parameter, moments in optimiser.state_dict()["state"].items():
                tensors |= {f"{index}/{parameter}/{name}": value for name, value in moments.items()}
        write_safetensors(path, tensors, self)

    def _choices(self) -> dict[str, Any]:
        return dict(self.spec) | dict(self.settings) | {"examples": "pairs" if self.settings.clean else "mixtures"}

    def resumed(self, path: Path, modules: Modules, optimisers: list[torch.optim.Optimizer]) -> RunState:
        """Load the run at `path` into the modules and the optimisers, if it is this run."""
        tensors, metadata = read_safetensors(path)
        saved = parse_json(RunState, metadata, path)
        asked, found = (state._choices() for state in (self, saved))
        # Folders and files may move between machines, and a run may be given more steps.
        changed = [
            key
            for key in asked
            if asked[key] != found.get(key) and key not in ("steps", "start_from") and not isinstance(asked[key], list)
        ]
        if changed:
            key = changed[0]
            raise InputError(f"{path.parent} holds a run with {key} {found[key]}, not {asked[key]}; use another --out")
        weights: dict[str, dict[str, torch.Tensor]] = {owner: {} for owner in modules}
        moments: list[dict[int, dict[str, torch.Tensor]]] = [{} for _ in optimisers]
        for key, value in tensors.items():
            owner, *path_in_owner = key.split("/")
            if owner in modules:
                weights[owner][path_in_owner[0]] = value
            else:
                moments[int(owner)].setdefault(int(path_in_owner[0]), {})[path_in_owner[1]] = value
        for owner, module in modules.items():
            fill(module, weights[owner], path)
        for optimiser, state in zip(optimisers, moments, strict=True):
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        return saved.model_copy(update={"settings": self.settings})
