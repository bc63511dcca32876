"""The bytes that go in and out of a library in each frame, and the driver sources that move them."""

from pathlib import Path
from typing import Any

from ...codegen.c_text import render
from ...codegen.library import Library

DRIVER_FOLDER = Path(__file__).parent / "driver"


def port_bytes(library: Library, width: int) -> tuple[list[int], list[int]]:
    """List the size of each input and of each output."""
    if (front_end := library.front_end) is not None:
        hop_bytes = front_end.hop * library.pcm_bits // 8
        return [front_end.channels * hop_bytes], [hop_bytes, *(4 * each.size for each in front_end.side_outputs)]
    compiled = library.network.widths[width]
    return [port.tensor.nbytes for port in compiled.inputs], [port.tensor.nbytes for port in compiled.outputs]


def render_for(library: Library, template: str, **values: Any) -> str:
    """Fill one of the harness's templates for a library.

    `sizes` holds, for each width, those of its inputs, its outputs and its network's own outputs.
    """
    sizes = [
        (*port_bytes(library, index), [port.tensor.nbytes for port in width.outputs])
        for index, width in enumerate(library.network.widths)
    ]
    names = {"name": library.name, "NAME": library.name.upper()}
    return render(template, Path(__file__).parents[1], library=library, sizes=sizes, **names, **values)


def with_driver(library: Library, *names: str) -> dict[str, str]:
    """Collect the library's files, and the named ones of the driver."""
    driver = {name: (DRIVER_FOLDER / name).read_text(encoding="utf-8") for name in names}
    return library.files | driver | {"frame.h": render_for(library, "frame.h")}
