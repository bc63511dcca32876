"""Evidence on a model that streams, from audio played through its frame loop."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from ...audio.mixing import repeated_to
from ...export.tflite.writer import write_tflite
from ...export.variant import Variant
from .distortion import JUDGED_LEVELS_DB, measure_distortion
from .evidence import Distortion, Evidence
from .growth import unbounded_tensors
from .layer_errors import overloaded
from .recording import Count, Recording, Take
from .stated_ranges import stated_spans

MOST_SECONDS_AT_EVERY_LEVEL = 30
"""Of calibration audio. With more, one level of each clip tells the distortion as well."""


class StreamEvidence(Evidence):
    """If the width was fine-tuned, the sound to keep is that of its `original`."""

    is_quick_to_judge = True

    def __init__(
        self, variant: Variant, clips: Sequence[np.ndarray], count: Count, original: Variant | None = None
    ) -> None:
        self._recording, self._clips = Recording(variant, clips, count), clips
        assert variant.front_end is not None
        takes = (Recording(original, clips) if original else self._recording).takes
        self._takes = _judged(takes, sum(map(len, clips)) / variant.front_end.sample_rate)
        super().__init__(variant, self._recording.spans | stated_spans(variant.graph), self._recording.excerpts)

    def unbounded(self) -> set[str]:
        front_end = self.variant.front_end
        assert front_end is not None
        # Without floats, nothing could hold such a tensor.
        if not front_end.has_float_ports:
            return set()
        usual = next(take.noisy for take in self._recording.takes if take.level_db == 0)
        second = repeated_to(usual, front_end.sample_rate // front_end.hop * front_end.hop)
        return unbounded_tensors(
            self._recording, lambda watch, start: self._recording.exposed.frame_loop(watch, start)(second)
        )

    def distortion(self, quantized: Variant) -> Distortion:
        return measure_distortion(write_tflite(quantized), self._takes)

    def overloads(self) -> Mapping[str, np.ndarray]:
        assert self.variant.front_end is not None
        return overloaded(self._recording.exposed, self._clips, self.variant.front_end.hop)


def _judged(takes: Sequence[Take], seconds: float) -> list[Take]:
    """`takes` hold each clip's levels together, and every clip is judged."""
    levels, judged = len(JUDGED_LEVELS_DB), [each for each in takes if each.level_db in JUDGED_LEVELS_DB]
    if seconds <= MOST_SECONDS_AT_EVERY_LEVEL or len(judged) == levels:
        return judged
    return [own[at % levels] for at, own in enumerate(itertools.batched(judged, levels, strict=True))]
