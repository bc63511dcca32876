"""The device's double-buffered audio, in which a frame that is late is not heard."""

from collections.abc import Callable

import numpy as np

from .host import HostFirmware

Load = Callable[[int], float]
"""From a frame's open gates to its time, in hops, on the enhancer's share of the processor."""


class DoubleBuffer:
    """A frame arrives with each hop, and must be done before the next one does."""

    def __init__(self) -> None:
        self.frames = self.dropped = 0
        self._backlog = 0.0

    @property
    def is_overwritten(self) -> bool:
        """Whether the processor is busy until after the next frame's input has been replaced."""
        return self._backlog >= 1

    def is_heard(self, load: float) -> bool:
        """Takes the next frame. If it is overwritten, it is never computed."""
        is_late = self.is_overwritten or self._backlog + load > 1
        self._backlog = max(0, self._backlog + load * (not self.is_overwritten) - 1)
        self.frames, self.dropped = self.frames + 1, self.dropped + is_late
        return not is_late


class RealTimeStream:
    """A frame loop that gives silence for each late frame."""

    def __init__(self, firmware: HostFirmware, width: int, masks: list[str], load: Load) -> None:
        self._seen: list[np.ndarray] = []
        self._stream, self._masks, self._load = firmware.stream(width, self._seen.append), masks, load
        self._hop = firmware.hop
        self.buffer = DoubleBuffer()

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        output = np.zeros((len(samples) // self._hop, self._hop), np.float32)
        for heard, hop in zip(output, samples.reshape(len(output), -1), strict=True):
            if self.buffer.is_overwritten:
                self.buffer.is_heard(0)
                continue
            enhanced, ports = self._stream(hop), self._seen.pop()
            if self.buffer.is_heard(self._load(sum(int(ports[name].sum()) for name in self._masks))):
                heard[:] = enhanced
        return output.ravel()
