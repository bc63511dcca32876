"""What each layer reads of the constant arrays, judged from its shapes."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from ...graph.macs import node_macs
from ..context import OVERREAD_BYTES, Function, Shared
from ..ops.copies import Copy
from .fusion import Layer

MATRIX_ROLES = ("weights", "taps")
PAIRING_KERNEL = re.compile(r"\bdot_\w+_twice")
"""It takes two vectors for each pass over its weights."""


class Read(NamedTuple):
    """How many values one call of a layer loads from an array, and the share of the array that they lie in."""

    array: str
    loads: float
    share: float = 1


@dataclass
class Reader:
    """Takes the widest width first, to know how much of its matrices a narrower one reads."""

    shared: Shared
    _whole_weights: dict[str, int] = field(default_factory=dict)

    def reads(self, step: Layer | Copy, function: Function, call: str) -> list[Read]:
        """An array that is no matrix is taken to give one value for each of the layer's results."""
        results, macs, weights = max(each.size for each in function.outputs), 0, 0
        if not isinstance(step, Copy):
            macs = node_macs(step.head)
            weights = sum(each.size for each in step.head.inputs if each.data is not None and len(each.shape) > 1)
        code = str(function.code)
        vectors_at_once = 2 if PAIRING_KERNEL.search(code) else 1
        reads = [self._unpadded(array, max(results, macs)) for array in self._arrays_in(call)]
        for array in self._arrays_in(code):
            if weights and macs and function.local_name(array).startswith(MATRIX_ROLES):
                whole, size = self._whole_weights.setdefault(array, weights), self.shared.constants[array].size
                # A gated layer has fewer products than weights.
                share = min(1, min(macs, weights) / whole)
                reads.append(Read(array, size * max(share, macs / whole / vectors_at_once), share))
            else:
                reads.append(self._unpadded(array, results / vectors_at_once))
        return reads

    def _unpadded(self, array: str, loads: float) -> Read:
        return Read(array, loads, 1 - OVERREAD_BYTES / self.shared.constants[array].nbytes)

    def _arrays_in(self, text: str) -> list[str]:
        return [word for word in dict.fromkeys(re.findall(r"\w+", text)) if word in self.shared.constants]
