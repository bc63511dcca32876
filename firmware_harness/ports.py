"""The bytes that go in and out of a library in each frame, and the driver sources that move them."""

from pathlib import Path

from ..codegen.library import Library

DRIVER_FOLDER = Path(__file__).parent / "driver"


def port_bytes(library: Library, width: int) -> tuple[list[int], list[int]]:
    """The size of each input and of each output."""
    if library.front_end is not None:
        hop_bytes = library.front_end.hop * library.pcm_bits // 8
        return [hop_bytes], [hop_bytes]
    compiled = library.network.widths[width]
    return [port.tensor.nbytes for port in compiled.inputs], [port.tensor.nbytes for port in compiled.outputs]


def with_driver(library: Library, *names: str) -> dict[str, str]:
    """The library's files, and the named ones of the driver."""
    sizes = [
        (*port_bytes(library, index), [port.tensor.nbytes for port in width.outputs])
        for index, width in enumerate(library.network.widths)
    ]
    lines = [f"#define HAS_FRAME_LOOP {int(library.front_end is not None)}"]
    lines += [f"#define HAS_GATES {int(library.network.has_gates)}"]
    lines += [f"#define PCM_TYPE int{library.pcm_bits}_t", f"#define ENTRY {library.entry}"]
    for side, kind in enumerate(("input", "output", "watched")):
        rows = ", ".join("{" + ", ".join(map(str, width[side])) + "}" for width in sizes)
        lines.append(f"#define {kind.upper()}_COUNT {len(sizes[0][side])}")
        lines.append(f"static const int {kind}_bytes[][{kind.upper()}_COUNT] = {{{rows}}};")
    driver = {name: (DRIVER_FOLDER / name).read_text(encoding="utf-8") for name in ("frame.h", *names)}
    return library.files | driver | {"ports.h": "\n".join(lines) + "\n"}
