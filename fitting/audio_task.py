"""The task of an enhancer: to sound as the original does, at the end of its whole frame loop."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch.nn import functional

from ..audio.front_ends.features import FrontEnd
from ..audio.front_ends.framing import Framing
from ..audio.front_ends.in_torch import enhanced_frames, overlapped, windowed
from ..audio.front_ends.kinds import StreamingFrontEnd
from ..audio.front_ends.plain import PlainFrontEnd
from ..audio.front_ends.ports import Shape, positions
from ..audio.listening import listening_hop
from ..audio.mixing import SPEECH_RMS, active_rms, repeated_to
from ..core.threads import in_threads
from ..export.variant import Variant
from ..quantize.calibrate.distortion import compressed, rms_of
from ..training.losses import EnhancementLoss
from .pace import Pace
from .playing.network import Network
from .remixing import Remixer, random_gain
from .tasks import Named, Task

SEGMENT_SECONDS = 3
CONTEXT_SECONDS = 0.4
"""The loss hears this much of the earlier batches too, since it judges levels and envelopes over syllables."""
PHASE_SHARE = 0.15
"""In ranking what to cut. Listeners hear an error in level far more than one in phase."""
SIDE_WEIGHT = 0.1
SEGMENTS_A_LESSON = (1, 1, 1, 3)
"""Some streams are long, so that the states are seen to settle."""
AUDIO = ""
"""The name of the output that is samples. No port can have it."""
FRAMES, SPECTRA, GAINS = " frames", " spectra", " gains"


class AudioTask(Task):
    """`clips` are the recordings to learn from."""

    def __init__(self, original: Variant, pace: Pace, seed: int, clips: Sequence[np.ndarray]) -> None:
        super().__init__(original, pace, seed)
        front_end = original.frame_loop
        assert front_end is not None
        self._front_end, self._clips = front_end, clips
        half = listening_hop(front_end.sample_rate)
        self._judge = EnhancementLoss(Framing(sample_rate=front_end.sample_rate, fft_size=2 * half, hop=half))
        self._judge.to(pace.device)
        self._context = math.ceil((CONTEXT_SECONDS * front_end.sample_rate + front_end.overlap) / front_end.hop)

    def outputs(self, network: Network, given: Named) -> Named:
        """The samples end with those of this batch, and have each stream's level taken out."""
        front_end, graph, sides = self._front_end, self.original.graph, Named()
        frames = given[FRAMES]
        for stage, port in enumerate(graph.stage_outputs):
            if stage:
                channels = torch.cat([frames[:, :, None], given[FRAMES][:, :, 1:]], 2)
                given = given | _into_ports(channels, {each.name: each.shape for each in graph.audio_inputs(stage)})
            sides |= network(stage, given)
            result = _taken(sides.pop(port.name).flatten(2), positions(port.shape, front_end.port_shapes[stage])[0])
            frames = result if stage else _first_frames(front_end, result, given)
        frames = windowed(front_end, frames)
        earlier = (
            frames.new_zeros(len(frames), self._context, frames.shape[2]) if network.heard is None else network.heard
        )
        frames = torch.cat([earlier, frames], 1)
        network.heard, samples = frames[:, -self._context :].detach(), overlapped(frames, front_end.hop)
        return sides | {AUDIO: samples / given[GAINS]}

    def loss(self, actual: Named, wanted: Named) -> torch.Tensor:
        spectra, target = (self._judge.heard(each[AUDIO]) for each in (actual, wanted))
        return self._judge.losses([spectra], target, target)[0] + SIDE_WEIGHT * super().loss(actual, _sides(wanted))

    def perceived(self, outputs: Named) -> list[torch.Tensor]:
        spectra = torch.stack(self._judge.heard(outputs[AUDIO])[:2], -1)
        sound = compressed(spectra, spectra.new_ones(1), rms_of(spectra))
        parts = torch.cat([(sound.square().sum(-1, keepdim=True) + 1e-6).sqrt(), PHASE_SHARE * sound], -1)
        return super().perceived(_sides(outputs) | {AUDIO: parts})

    def _inputs(self, rng: np.random.Generator) -> list[Named]:
        count, gains = rng.choice(SEGMENTS_A_LESSON), np.array([random_gain(rng) for _ in range(self.pace.streams)])
        streams = [gain * np.concatenate([self._remixer.example(rng) for _ in range(count)]) for gain in gains]
        return self.batches(np.clip(streams, -1, 1).astype(np.float32), gains, self.pace.frames, rng)

    @cached_property
    def _remixer(self) -> Remixer:
        front_end = self._front_end
        joined = np.concatenate([each * SPEECH_RMS / active_rms(each) for each in self._clips])
        batches = math.ceil(SEGMENT_SECONDS / (self.pace.frames * front_end.frame_seconds))
        length = batches * self.pace.frames * front_end.hop
        noisy = repeated_to(joined, -(-len(joined) // length) * length).reshape(-1, length, *joined.shape[1:])
        if front_end.channels > 1:
            return Remixer(noisy, noisy, front_end.sample_rate)
        spare = math.ceil(front_end.delay / front_end.hop) * front_end.hop

        def speech(group: np.ndarray) -> np.ndarray:
            taught = self._taught(
                self.batches(np.pad(group, ((0, 0), (0, spare))), np.ones(len(group)), self.pace.frames)
            )
            late = torch.cat(
                [wanted[AUDIO][:, -given[FRAMES].shape[1] * front_end.hop :] for given, wanted in taught], 1
            )
            return late[:, front_end.delay :][:, :length].cpu().numpy()

        groups = np.array_split(noisy, math.ceil(len(noisy) / (2 * self.pace.streams)))
        return Remixer(noisy, np.concatenate(list(in_threads(speech, groups))), front_end.sample_rate)

    def batches(
        self, streams: np.ndarray, gains: np.ndarray, frames: int, rng: np.random.Generator | None = None
    ) -> list[Named]:
        """With `rng`, each stream has its controls anywhere in their ranges."""
        front_end, graph = self._front_end, self.original.graph
        padded = [np.concatenate([front_end.silence(front_end.history), each]) for each in streams]
        shapes = [port.shape for port in graph.audio_inputs()]
        inputs = zip(*(front_end.network_inputs(each, 0, shapes) for each in padded), strict=True)
        given = {port.name: self.tensor(np.stack(own)) for port, own in zip(graph.audio_inputs(), inputs, strict=True)}
        given[FRAMES] = self.tensor(np.stack([front_end.frames(each) for each in padded]))
        shape = given[FRAMES].shape[:2]
        given[FRAMES] = given[FRAMES].reshape(*shape, front_end.channels, -1)
        if not isinstance(front_end, PlainFrontEnd) or front_end.io == "mask":
            lag = front_end.mask_lag if isinstance(front_end, PlainFrontEnd) else 0
            given[SPECTRA] = functional.pad(torch.fft.rfft(given[FRAMES][:, :, 0]), (0, 0, lag, -lag))
        for control, port in ((each, port) for each in front_end.controls for port in graph.named([each.name])):
            values = (
                rng.uniform(control.low, control.high, len(streams)) if rng else np.full(len(streams), control.value)
            )
            given[port.name] = self.tensor(values).view(-1, 1, *[1] * len(port.shape)).expand(*shape, *port.shape)
        return [
            {name: each[:, start : start + frames].contiguous() for name, each in given.items()}
            | {GAINS: self.tensor(gains[:, None])}
            for start in range(0, shape[1], frames)
        ]


def _sides(outputs: Named) -> Named:
    return {name: each for name, each in outputs.items() if name != AUDIO}


def _first_frames(front_end: StreamingFrontEnd, result: torch.Tensor, given: Named) -> torch.Tensor:
    """The frames of samples that the first stage's result stands for."""
    if isinstance(front_end, FrontEnd) and (spread := front_end.spread()) is not None:
        result = result @ result.new_tensor(spread)
    return enhanced_frames(result, given.get(SPECTRA))


def _into_ports(channels: torch.Tensor, ports: dict[str, Shape]) -> Named:
    """Deal (streams, frames, channels, samples) out to a second stage's ports."""
    flat, start, named = channels.flatten(2), 0, Named()
    for name, shape in ports.items():
        order = np.argsort(positions(shape, (channels.shape[-1],)), axis=None)
        named[name], start = _taken(flat, start + order.reshape(shape)), start + len(order)
    return named


def _taken(flat: torch.Tensor, places: np.ndarray) -> torch.Tensor:
    if not np.array_equal(places.ravel(), np.arange(flat.shape[-1])):
        flat = flat.index_select(-1, torch.as_tensor(places.ravel(), device=flat.device))
    return flat.unflatten(-1, places.shape)
