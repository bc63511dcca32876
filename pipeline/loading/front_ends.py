"""Works out a user's model's front end: from the flags, and for the rest from its file."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np

from ...audio.front_ends.base import BaseFrontEnd
from ...audio.front_ends.plain import PlainFrontEnd
from ...audio.front_ends.ports import holds, squeezed
from ...audio.front_ends.windows import Window, WindowName, undoing, window_values
from ...core.errors import InputError
from ...core.formats import parse_fields
from ...export.foreign import audio_by_stage
from ...export.original import Original
from ...graph.ir import Shape
from ..settings import Settings
from .telling import read_array

Flags = dict[str, Any]
"""By the names of the settings."""
NEEDED = ("io", "fft", "hop", "window")
METADATA_KEYS = {
    "fft": ("n_fft", "nfft", "fft_size", "fft_length"),
    "hop": ("hop_length", "hop_size", "hop"),
    "rate": ("sample_rate", "sampling_rate"),
    "window": ("window_type", "window"),
    "window_length": ("window_length", "win_length", "win_size"),
}
WINDOW_WORDS = {frozenset(name.split("-")): name for name in get_args(WindowName)} | {
    frozenset(["rectangular"]): "none"
}


def stated_flags(settings: Settings) -> Flags:
    """Give those of the front end's flags that the user gave."""
    flags = settings.model_dump(include={*NEEDED, "rate", "synthesis_window"}, exclude_none=True)
    return {} if settings.io == "none" else flags


def missing_flags(flags: Flags) -> InputError:
    """Make the error for a front end that is given in part."""
    return InputError(f"a front end needs {', '.join(f'--{name}' for name in NEEDED if name not in flags)} too")


def front_end_of(flags: Flags, settings: Settings) -> PlainFrontEnd:
    """Make the front end that whole flags describe."""
    stages, size, hop = 2 if settings.second_stage else 1, flags["fft"], flags["hop"]
    audio = audio_by_stage(settings.audio, stages)[0]
    if audio and settings.channels not in (None, len(audio)):
        raise InputError("with --audio, each input takes one channel, so leave out --channels")
    microphones = max((at for at, name in enumerate(audio) if "mic" in name.lower()), default=0) + 1
    fields = {
        "io": flags["io"],
        "fft_size": size,
        "hop": hop,
        "sample_rate": flags.get("rate", 16000),
        "stages": stages,
    }
    fields |= {"channels": len(audio) or settings.channels or 1, "references": max(0, len(audio) - microphones)}
    # Its sizes must hold before any window is made.
    parse_fields(PlainFrontEnd, fields | {"window": "none"}, "the front end")
    fields["window"] = window = _window(flags["window"], size, hop, flags.get("window_length"))
    if synthesis := flags.get("synthesis_window"):
        shape = _window(synthesis, size, hop, ends_with_frame=True)
        if shape == "low-delay" and 2 * hop > size:
            raise InputError("the low-delay window needs a frame of at least two hops")
        fields["synthesis"] = tuple(undoing(window_values(window, size, hop), shape, hop))
    if settings.features and flags["io"] != "mask":
        raise InputError("--features goes with --io mask")
    return parse_fields(PlainFrontEnd, fields, "the front end")


def _window(given: str | Path, size: int, hop: int, length: int | None = None, ends_with_frame: bool = False) -> Window:
    """One that is shorter than the frame lies in its middle, as in `torch.stft`, or for synthesis at its end."""
    name: Any = str(given)
    if name in get_args(WindowName) and length in (None, size):
        return name
    values = (
        window_values(name, length, hop) if length and name in get_args(WindowName) else read_array(Path(given)).ravel()
    )
    if (spare := size - len(values)) < 0:
        raise InputError(f"the window {given} has {len(values)} values, which is more than a frame of {size}")
    return tuple(np.pad(values, (spare, 0) if ends_with_frame else (spare // 2, spare - spare // 2)).tolist())


def flags_in_file(original: Original, stated: Flags, settings: Settings) -> Flags:
    """Give what the file's metadata says, and what follows from its ports once any of the front end is known."""
    flags = _in_metadata(original.metadata)
    flags = {name: value for name, value in flags.items() if name != "window_length" or "window" not in stated}
    if (known := flags | stated).keys() & {*NEEDED} and not known.keys() >= {"io", "fft"}:
        forms = [
            (io, size)
            for io, size in spectral_forms(*original.port_shapes(), settings.channels or 1)
            if (io, size) == (known.get("io", io), known.get("fft", size))
        ]
        flags |= dict(zip(("io", "fft"), forms[0], strict=True)) if len(forms) == 1 else {}
    return flags


def _in_metadata(metadata: Mapping[str, str]) -> Flags:
    entries = {key.lower(): value.strip().lower() for key, value in metadata.items()}
    found = {flag: entries[key] for flag, keys in METADATA_KEYS.items() for key in reversed(keys) if key in entries}
    words = frozenset(re.findall("[a-z]+", found.pop("window", "").replace("hanning", "hann"))) - {"window"}
    flags: Flags = {flag: int(text) for flag, text in found.items() if text.isdecimal()}
    # A scaled spectrum is one that no flag describes.
    is_plain = entries.get("normalized", "0") in ("0", "false")
    return flags | ({"window": WINDOW_WORDS[words]} if words in WINDOW_WORDS and is_plain else {})


def spectral_forms(inputs: list[Shape], outputs: list[Shape], channels: int) -> Iterator[tuple[str, int]]:
    """List each `--io` and `--fft` for which a model has an input and an output. Complex ones come first."""
    lengths = dict.fromkeys(length for shape in outputs for length in squeezed(shape) if length > 8 and length % 4 == 1)
    for io, parts in (("complex", (2,)), ("mask", ())):
        for bins in lengths:
            if _has(inputs, (bins, *parts), channels) and _has(outputs, (bins, *parts), 1):
                yield io, 2 * (bins - 1)


def _has(ports: list[Shape], frame: Shape, channels: int) -> bool:
    """As one frame, or as a block of them."""
    cuts = ((*shape[:axis], *shape[axis + 1 :]) for shape in ports for axis, length in enumerate(shape) if length > 4)
    return any(holds(shape, frame, channels) for shape in (*ports, *cuts))


def contradicts(settings: Settings, own: BaseFrontEnd) -> bool:
    """Tell whether the flags that are given describe another front end than a model has."""

    def differs(known: BaseFrontEnd) -> bool:
        if not isinstance(known, PlainFrontEnd):
            return True
        flags = {"io": known.io, "fft": known.fft_size, "hop": known.hop, "window": "none", "rate": known.sample_rate}
        stated, compared = stated_flags(settings), {"io", "fft_size", "hop", "sample_rate"}
        compared |= {"window"} & stated.keys() | ({"synthesis"} if "synthesis_window" in stated else set())
        compared |= {"channels"} if settings.channels or settings.audio else set()
        compared |= {"stages"} if settings.second_stage else set()
        return front_end_of(flags | stated, settings).model_dump(include=compared) != known.model_dump(include=compared)

    if stated_flags(settings).keys() >= {*NEEDED}:
        # Flags that could describe no front end are the first thing to mend.
        front_end_of(stated_flags(settings), settings)
    return differs(own.as_given()) and differs(own)
