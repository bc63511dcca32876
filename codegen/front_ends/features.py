"""The constants of `front_features.c.j2`."""

import numpy as np

from ...audio.front_ends.features import FrontEnd
from ...core.errors import InputError
from ...graph.ir import CODE_LIMITS, Graph
from ..arithmetic.fixed_point import Multiplier
from .constants import LEVEL_BITS, MOST_BOOST, RATIO_BITS, IntegerFrontEnd, fixed


class IntegerFeatures(IntegerFrontEnd):
    """Compressed magnitudes over a running level in, and a mask out."""

    template, has_level = "front_features.c.j2", True

    def __init__(self, front_end: FrontEnd, graph: Graph) -> None:
        features, mask, count = graph.audio_inputs()[0], graph.stage_outputs[0], front_end.feature_count
        if "float32" in (features.dtype, mask.dtype):
            raise InputError("the front end needs its features and its mask as integers")
        if features.size != count or mask.size != count:
            raise InputError(
                f"the front end has {count} features, but the network takes {features.size} and gives {mask.size}"
            )
        gains = mask.quant.dequantize(np.array(CODE_LIMITS[mask.dtype]))
        if gains[0] < -1 or gains[1] >= 1:
            raise InputError(
                f"the mask '{mask.name}' reaches {np.abs(gains).max():.2f}; it must stay under 1, as a sigmoid does"
            )
        super().__init__(front_end, has_fft=True, synthesis_bits=30)
        self.features, self.mask = features, mask
        self.gain_per_step = round(mask.quant.scale * 2**31)
        self.ratio_to_code = Multiplier.of(2.0**-RATIO_BITS / features.quant.scale)
        self.highest_code = int(features.stored(np.array(front_end.feature_limit)))
        tracker = front_end.level
        self.rates = {name: round(getattr(tracker, name) * 2**31) for name in ("attack", "release", "least_share")}
        self.level_floor = round(tracker.floor * 2**LEVEL_BITS)

        # The spectrum is held as 2^14 / points times that of the PCM, which is 2^15 times that of the floats.
        magnitude_bits = np.log2(2**29 / self.points)
        mantissas = (np.arange(512) + 0.5) / 512
        # With h bits of headroom, power / 2^31 = (magnitude * 2^h)^2 / 2^63.
        exponents = 2 ** ((31.5 - magnitude_bits - np.arange(32 + MOST_BOOST)) * front_end.compression)
        self.exponent_bits = 15 - int(np.log2(exponents.max()))
        self.compressed_shift = 15 + self.exponent_bits - LEVEL_BITS
        self.tables |= {
            "compressed_mantissas": fixed(
                np.where(mantissas > 1 / 8, mantissas ** (front_end.compression / 2), 0), 15, np.uint16
            ),
            "compressed_exponents": fixed(exponents, self.exponent_bits, np.uint16),
        }
