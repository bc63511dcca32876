"""What goes beside the library in the output folder: build files, a self-test, the board's firmware and examples."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...codegen.front_ends.sampler import Sampler
from ...codegen.library import Library
from ..building.ports import render_for
from ..runners.blocks import HostParts, setting, whole_hop
from ..runners.board import PROTOCOL
from ..runners.host import HostFirmware
from ..targets.cores import Core
from .prebuilt import archive_paths

SELF_TEST_FRAMES = 24
SELF_TEST_SAMPLES = 1021
"""A prime, so that no two frames are alike."""


class SelfTest(NamedTuple):
    """The self-test's input, and the checksums that it must give."""

    frames: int
    inputs: np.ndarray
    checksums: np.ndarray
    block_checksum: int | None = None


def self_test(host: HostFirmware, frames: np.ndarray, library: Library) -> SelfTest:
    """Make the self-test's input and checksums.

    `frames` are typical input. The test goes round a short stretch of them, so that it takes little flash.
    """
    is_pcm, middle = library.front_end is not None, frames[len(frames) // 2 :].ravel()
    inputs = np.resize(middle, SELF_TEST_SAMPLES).view(np.int8) if is_pcm else frames[0]
    count = SELF_TEST_FRAMES if is_pcm else len(frames)
    outputs = []
    for width, (size, _) in enumerate(host.frame_bytes):
        stream, given = host.stream(width), np.resize(inputs, (count, size))
        first, high, low = np.split(given, [count // 2, 3 * count // 4])
        outputs.append(
            np.vstack([stream.run(first), stream.set_controls(True).run(high), stream.set_controls(False).run(low)])
        )
    checksums = np.array([zlib.crc32(each.tobytes()) for each in outputs], np.uint32)
    return SelfTest(count, inputs, checksums, library.sampler and _block_checksum(host, library.sampler, inputs))


def _block_checksum(host: HostFirmware, sampler: Sampler, inputs: np.ndarray) -> int:
    firmware = HostParts(host)
    firmware.answer(setting([len(host.frame_bytes) - 1]))
    return zlib.crc32(firmware.answer(whole_hop(np.resize(inputs, 2 * sampler.description.hop))))


def package(library: Library, core: Core, test: SelfTest, identities: Sequence[int]) -> dict[str, str]:
    """Collect the firmware folder's text files.

    By path. Only the library's own sources lie at the top, so that a wildcard there finds nothing else.
    """
    name = library.name
    templates = {
        "CMakeLists.txt": "CMakeLists.txt",
        f"{name}.mk": "library.mk",
        "zephyr/module.yml": "module.yml",
        "zephyr/Kconfig": "Kconfig",
        "zephyr/CMakeLists.txt": "zephyr.cmake",
        **{f"board/{name}_{part}": part for part in ("board.h", "board.c", "frame.h", "self_test.c")},
    }
    if library.front_end is not None:
        templates["examples/dma.c"] = "dma.c"
    if core.is_arm:
        templates[f"Stapes.{name}.pdsc"] = "pack.pdsc"
    if library.in_ram:
        templates |= {f"tcm/{name}_{part}": part for part in ("tcm.ld", "tcm.c")}
    if library.probes and {"voice_present", "input_snr"} <= {each.name for each in library.probes.outputs}:
        templates["examples/adaptive_width.c"] = "adaptive_width.c"
    values = {"test": test, "identities": np.array(identities, np.uint32), "protocol": PROTOCOL}
    values |= {"core": core, "archives": archive_paths(library, core)}
    values["pack_core"] = core.name.replace("cortex-m", "Cortex-M").replace("plus", "+")
    values["sources"] = sorted(each for each in library.files if each.endswith(".c"))
    return library.files | {path: render_for(library, template, **values) for path, template in templates.items()}
