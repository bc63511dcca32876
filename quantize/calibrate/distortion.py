"""How far a quantized output sounds from the float one. It needs no clean speech.

It is the relative error between spectra whose magnitudes are compressed, as hearing compresses them.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...audio.front_ends.features import FrontEnd
from ...audio.front_ends.framing import Framing
from ...audio.front_ends.kinds import AnyFrontEnd
from ...audio.front_ends.plain import PlainFrontEnd
from ...audio.front_ends.ports import positions
from ...audio.listening import listening_hop
from ...audio.mixing import amplitude
from ...core.threads import for_each_thread, in_threads
from ...export.tflite.runtime import Feed, Runtime
from .evidence import Distortion, output_errors
from .recording import Take

COMPRESSION = 0.3
AUDIBLE_FLOOR = 0.01
"""Of the RMS magnitude at the usual level. Below it, errors are no longer magnified."""
JUDGED_LEVELS_DB = (0, -20)


def compressed(spectra: Any, gains: Any, rms: float) -> Any:
    """Compress spectra as hearing does, in numpy or in torch.

    From (frames, bins, parts) with each frame's gain taken out. Quiet audio counts as much as loud.
    """
    scaled = spectra / max(rms, 1e-20)
    return scaled * _powers(scaled, gains) ** ((COMPRESSION - 1) / 2)


def _powers(scaled: Any, gains: Any) -> Any:
    return (scaled * scaled).sum(-1)[..., None] + (AUDIBLE_FLOOR / gains[:, None, None]) ** 2


def before_compression(slopes: np.ndarray, spectra: np.ndarray, gains: np.ndarray, rms: float) -> np.ndarray:
    """Carry a gradient at what `compressed` gives back to its spectra."""
    scaled = spectra / max(rms, 1e-20)
    powers, along = _powers(scaled, gains), (slopes * scaled).sum(-1, keepdims=True)
    return (slopes + (COMPRESSION - 1) * scaled * along / powers) * powers ** ((COMPRESSION - 1) / 2) / max(rms, 1e-20)


def rms_of(spectra: Any) -> float:
    """Compute the root mean square of complex spectra, in numpy or in torch."""
    return (spectra * spectra).sum(-1).mean().item() ** 0.5


class Heard(NamedTuple):
    """The spectra that a stage's frames lead to, with each stream's level taken out."""

    spectra: np.ndarray
    back: Callable[[np.ndarray], np.ndarray]
    """Carries a gradient at the spectra back to the stage's results, with a flat row for each."""


def heard(front_end: AnyFrontEnd, stage: int, source: np.ndarray, result: np.ndarray, gains: np.ndarray) -> Heard:
    """Follow a stage's results to their spectra. Each array has a row for each stream or frame."""
    return _HEARD[front_end.kind](front_end, stage, source, result, gains)


def _masked(magnitudes: np.ndarray, masks: np.ndarray) -> Heard:
    magnitudes = magnitudes.reshape(len(masks), -1)
    return Heard((magnitudes * masks.reshape(len(masks), -1))[..., None], lambda slopes: magnitudes * slopes[..., 0])


def _masked_features(
    front_end: FrontEnd, _stage: int, source: np.ndarray, result: np.ndarray, _gains: np.ndarray
) -> Heard:
    return _masked(source ** (1 / front_end.compression), result)


def _plain(front_end: PlainFrontEnd, stage: int, source: np.ndarray, result: np.ndarray, gains: np.ndarray) -> Heard:
    flat, gains = result.reshape(len(result), -1), gains[:, None]
    if stage or front_end.io == "waveform":
        length = flat.shape[1]
        window = np.hanning(length + 1)[:-1].astype(np.float32) / gains
        return Heard(
            _as_parts(np.fft.rfft(flat * window)),
            lambda slopes: np.fft.fft(slopes[..., 0] - 1j * slopes[..., 1], length).real * window,
        )
    if front_end.io == "mask":
        magnitudes = source.reshape(len(source), -1)[:, positions(source.shape[1:], (front_end.bins,))[0]]
        return _masked(magnitudes / gains, flat)
    order = positions(result.shape[1:], (front_end.bins, 2))[0]
    return Heard(
        flat[:, order] / gains[..., None], lambda slopes: slopes.reshape(flat.shape)[:, order.argsort(None)] / gains
    )


def _as_it_is(
    _front_end: AnyFrontEnd, _stage: int, _source: np.ndarray, result: np.ndarray, _gains: np.ndarray
) -> Heard:
    return _masked(np.ones_like(result), result)


def _as_parts(spectra: np.ndarray) -> np.ndarray:
    return np.stack([np.real(spectra), np.imag(spectra)], -1)


_HEARD: dict[str, Callable[..., Heard]] = {
    "features": _masked_features,
    "bands": _masked_features,
    "plain": _plain,
    "blocks": _as_it_is,
}


def measure_distortion(content: bytes, takes: Sequence[Take]) -> Distortion:
    """Of a quantized TFLite file, on whole takes, with its own state fed back."""
    runtimes = for_each_thread(partial(Runtime, content))
    judged = [each for each in takes if each.level_db in JUDGED_LEVELS_DB]

    @np.errstate(all="ignore")
    def measured(take: Take) -> tuple[float, Feed]:
        runtime, sides = runtimes(), dict[str, np.ndarray]()
        half = listening_hop(runtime.front_end.sample_rate)
        framing, loop = (
            Framing(fft_size=2 * half, hop=half, window="hann"),
            runtime.frame_loop(None, take.controls, sides.update),
        )
        gain, outputs = amplitude(take.level_db), np.stack([take.enhanced, loop(take.noisy)])
        spectra = _as_parts(framing.spectra(np.pad(outputs, ((0, 0), (half, half))) / gain))
        finite = np.nan_to_num(spectra, nan=1e6, posinf=1e6, neginf=-1e6)
        wanted, actual = compressed(finite, np.array([gain], np.float32), rms_of(spectra[0]))
        return np.square(actual - wanted).sum() / max(np.square(wanted).sum(), 1e-20), sides

    distortions, sides = zip(*in_threads(measured, judged), strict=True)
    bounded, floats = np.clip(distortions, 1e-12, 1e3), [each.side_outputs for each in judged]
    joined = [{name: np.concatenate([each[name] for each in runs]) for name in floats[0]} for runs in (floats, sides)]
    # Geometric, so that one take on which the model is unstable does not decide for all.
    return Distortion(float(np.exp(np.log(bounded).mean())), float(bounded.max()), output_errors(*joined))
