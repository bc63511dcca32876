"""The constants of `front_bands.c.j2`."""

import numpy as np

from ...audio.front_ends.bands import BandFrontEnd
from ...graph.ir import Graph
from .constants import fixed
from .features import IntegerFeatures


class IntegerBands(IntegerFeatures):
    """Features and a mask by band."""

    template = "front_bands.c.j2"

    def __init__(self, front_end: BandFrontEnd, graph: Graph) -> None:
        super().__init__(front_end, graph)
        gaps = np.diff(front_end.centres[front_end.kept_bins :])
        self.tables |= {
            "band_gaps": gaps.astype(np.int8),
            "band_slopes": fixed(1 / gaps, 31, np.int32),
            "band_gains": fixed(1 / front_end.spread().sum(axis=1)[front_end.kept_bins :], 31, np.int32),
        }
