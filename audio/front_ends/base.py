"""What every stage may ask of a front end."""

import operator
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from .framing import Framing
from .ports import Control, SideOutput

if TYPE_CHECKING:
    from .blocks import BlockFrontEnd


class BaseFrontEnd(Framing):
    """A framing, and all that stands between its frames and the network."""

    kind: ClassVar[str]
    """Its key in the tables of stages that this folder cannot import: its C, its recipe and its calibration."""
    has_float_ports: ClassVar[bool] = True
    """Otherwise its C is all integer, and so the network's must be."""

    references: int = Field(default=0, ge=0, exclude_if=operator.not_)
    """How many of the last channels are not microphones, such as a loudspeaker's signal."""
    controls: tuple[Control, ...] = Field(default=(), exclude_if=operator.not_)
    side_outputs: tuple[SideOutput, ...] = Field(default=(), exclude_if=operator.not_)

    @model_validator(mode="after")
    def _other_ports_are_floats(self) -> Self:
        if (self.blocks or not self.has_float_ports) and (self.channels > 1 or self.controls or self.side_outputs):
            raise ValueError("this kind of front end has one channel, and no controls or side outputs")
        return self

    @property
    def spectral(self) -> Framing:
        """The framing whose spectra the network sees."""
        return self

    @property
    def feature_count(self) -> int:
        """The length of the network's axis of frequency."""
        return self.spectral.bins

    @property
    def blocks(self) -> BlockFrontEnd | None:
        """Itself, if it works in blocks and cannot stream."""
        return None

    @property
    def has_sampler(self) -> bool:
        return False

    @property
    def held_back(self) -> int:
        """The samples by which the network itself delays the audio."""
        return self.delay - self.overlap

    def as_given(self) -> BaseFrontEnd:
        """Give the front end that compares with the user's flags."""
        return self

    def example_features(self, noisy: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """Make the network's input for a batch of training spectra, unless the recipe does."""
        return np.zeros(0, np.float32)
