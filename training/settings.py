"""What a training run is asked to do."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ..core.formats import UserFields

Folders = Annotated[list[Path], BeforeValidator(lambda given: [given] if isinstance(given, str | Path) else given)]


class TrainingSettings(UserFields):
    """Examples are mixed from speech and noise, or cut from pairs. Each folder in a list gets an equal share."""

    speech: Folders = []
    noise: Folders = []
    rir: Folders = []
    valid_speech: Folders = []
    valid_noise: Folders = []
    clean: Folders = []
    noisy: Folders = []
    valid_clean: Folders = []
    valid_noisy: Folders = []
    start_from: Path | None = None
    """A checkpoint, or a bundled name."""
    open_share: float = Field(default=0.14, gt=0, le=1)
    steps: int = Field(default=15000, gt=0)
    batch_size: int = Field(default=16, gt=0, le=4096)
    seconds: float = Field(default=2.5, ge=0.5, le=30)
    learning_rate: float = Field(default=0.002, gt=0, le=1)
    optimiser: Literal["muon", "adam"] = "muon"
    """The second is the diffusion papers': Adam alone, at a constant rate."""
    condition_weight: float = Field(default=0.3, ge=0)
    waveform_weight: float = Field(default=1, ge=0)
    perceptual_weight: float = Field(default=1, ge=0)
    """These three weigh EffDiffSE+'s losses. The paper has no third, which also judges SlimDiffuSE's own states."""
    own_states: float = Field(default=0, ge=0, le=1)
    """The share of SlimDiffuSE's examples whose state is made from its own estimate. The paper has none."""
    validate_every: int = Field(default=1000, gt=0)
    validation_clips: int = Field(default=48, gt=0, le=4096)
    seed: int = Field(default=0, ge=0)

    @model_validator(mode="after")
    def _has_one_kind_of_data(self) -> Self:
        if len(self.clean) != len(self.noisy) or len(self.valid_clean) != len(self.valid_noisy):
            raise ValueError("give a --noisy for each --clean, and a --valid-noisy for each --valid-clean")
        if self.clean and (self.speech or self.noise or self.rir):
            raise ValueError("pairs are not mixed, so give --clean and --noisy without --speech, --noise or --rir")
        if not self.clean and not (self.speech and self.noise):
            raise ValueError("give --speech and --noise to mix, or --clean and --noisy for pairs")
        if (self.clean or self.valid_clean) and (self.valid_speech or self.valid_noise):
            raise ValueError("pairs are validated with --valid-clean and --valid-noisy alone")
        return self
