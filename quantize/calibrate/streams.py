"""Evidence on a model that streams, from audio played through its frame loop."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...audio.mixing import repeated_to
from ...export.tflite.writer import write_tflite
from ...export.variant import Variant
from .distortion import measure_distortion
from .evidence import Distortion, Evidence
from .growth import unbounded_tensors
from .layer_errors import overloaded
from .recording import Count, Recording
from .stated_ranges import stated_spans


class StreamEvidence(Evidence):
    """If the width was fine-tuned, the sound to keep is that of its `original`."""

    is_quick_to_judge = True

    def __init__(
        self, variant: Variant, clips: Sequence[np.ndarray], count: Count, original: Variant | None = None
    ) -> None:
        self._recording, self._clips = Recording(variant, clips, count), clips
        self._takes = (Recording(original, clips) if original else self._recording).takes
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
