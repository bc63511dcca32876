"""How far a quantized output sounds from the float one. It needs no clean speech.

It is the relative error between spectra whose magnitudes are compressed, as hearing compresses them.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ...audio.front_ends.features import FrontEnd
from ...audio.front_ends.framing import Framing
from ...audio.front_ends.kinds import AnyFrontEnd
from ...audio.front_ends.plain import PlainFrontEnd
from ...audio.front_ends.ports import positions
from ...audio.mixing import amplitude
from ...export.tflite.runtime import Feed, Runtime
from .evidence import Distortion, output_errors
from .recording import Take

COMPRESSION = 0.3
AUDIBLE_FLOOR = 0.01
"""Of the RMS magnitude at the usual level. Below it, errors are no longer magnified."""
JUDGED_LEVELS_DB = (0, -20)


def compressed(spectra: Tensor, gains: Tensor, rms: float) -> Tensor:
    """Compress spectra as hearing does.

    From (frames, bins, parts) with each frame's gain taken out. Quiet audio counts as much as loud.
    """
    scaled, floors = spectra / max(rms, 1e-20), AUDIBLE_FLOOR / gains[:, None, None]
    return scaled * (scaled.square().sum(-1, keepdim=True) + floors**2) ** ((COMPRESSION - 1) / 2)


def rms_of(spectra: Tensor) -> float:
    """Compute the root mean square of complex spectra."""
    return float(spectra.detach().square().sum(-1).mean().sqrt())


def heard(front_end: AnyFrontEnd, stage: int, source: Tensor, result: Tensor, gains: Tensor) -> Tensor:
    """Give the spectra that a stage's frames lead to, with each stream's level taken out."""
    return _HEARD[front_end.kind](front_end, stage, source.detach(), result, gains)


def _masked_features(front_end: FrontEnd, _stage: int, source: Tensor, result: Tensor, _gains: Tensor) -> Tensor:
    return (source.flatten(1) ** (1 / front_end.compression) * result.flatten(1))[..., None]


def _plain(front_end: PlainFrontEnd, stage: int, source: Tensor, result: Tensor, gains: Tensor) -> Tensor:
    flat = result.flatten(1)
    if stage or front_end.io == "waveform":
        spectra = torch.view_as_real(torch.fft.rfft(flat * torch.hann_window(flat.shape[1])))
    elif front_end.io == "mask":
        spectra = (source.flatten(1)[:, positions(tuple(source.shape[1:]), (front_end.bins,))[0]] * flat)[..., None]
    else:
        spectra = flat[:, positions(tuple(result.shape[1:]), (front_end.bins, 2))[0]]
    return spectra / gains[:, None, None]


def _as_it_is(_front_end: AnyFrontEnd, _stage: int, _source: Tensor, result: Tensor, _gains: Tensor) -> Tensor:
    return result.flatten(1)[..., None]


_HEARD: dict[str, Callable[..., Tensor]] = {
    "features": _masked_features,
    "bands": _masked_features,
    "plain": _plain,
    "blocks": _as_it_is,
}


def measure_distortion(content: bytes, takes: Sequence[Take]) -> Distortion:
    """Of a quantized TFLite file, on whole takes, with its own state fed back."""
    runtime, distortions = Runtime(content), []
    half = runtime.front_end.sample_rate * 16 // 1000
    framing = Framing(fft_size=2 * half, hop=half, window="hann")
    judged, sides = [each for each in takes if each.level_db in JUDGED_LEVELS_DB], list[Feed]()
    for take in judged:
        loop = runtime.frame_loop(start=take.controls, watch=lambda seen: sides.append(dict(seen)))
        gain, outputs = amplitude(take.level_db), np.stack([take.enhanced, loop(take.noisy)])
        spectra = torch.view_as_real(torch.from_numpy(framing.spectra(np.pad(outputs, ((0, 0), (half, half))) / gain)))
        wanted, actual = compressed(spectra.nan_to_num(1e6, 1e6, -1e6), torch.tensor([gain]), rms_of(spectra[0]))
        distortions.append((actual - wanted).square().sum() / wanted.square().sum().clamp_min(1e-20))
    bounded = torch.stack(distortions).clamp(1e-12, 1e3)
    floats = [each.side_outputs for each in judged]
    joined = [{name: np.concatenate([each[name] for each in runs]) for name in floats[0]} for runs in (floats, sides)]
    # Geometric, so that one take on which the model is unstable does not decide for all.
    return Distortion(float(bounded.log().mean().exp()), float(bounded.max()), output_errors(*joined))
