"""The library linked with the benchmark driver for an emulated core."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ...codegen.library import Library
from ...core.cache import cached_folder
from ..targets.cores import Core
from .elf import BENCH_CONSTANTS_IN_RAM, Program
from .objects import OPTIMISATION, compile_objects
from .ports import with_driver
from .toolchain import C_FLAGS, clang, compiler_version, write_sources, zig

ELF_NAME = "bench.elf"


@dataclass(frozen=True)
class Image:
    """A library, linked with the benchmark driver for a core."""

    library: Library
    core: Core
    program: Program

    @property
    def code_bytes(self) -> int:
        return self._size(".library_code")

    @property
    def constant_bytes(self) -> int:
        return self._size(".library_constants") + self.copied_bytes

    @property
    def copied_bytes(self) -> int:
        """The constants that are copied to RAM, and so take both memories."""
        return self._size(BENCH_CONSTANTS_IN_RAM)

    @property
    def flash_bytes(self) -> int:
        return self.code_bytes + self.constant_bytes

    def _size(self, name: str) -> int:
        return sum(section.size for section in self.program.sections if section.name == name)


def bench_sources(library: Library, core: Core) -> dict[str, str]:
    """Collect the files of a benchmark image."""
    return with_driver(library, "bench.c", *_port_names(core), "bench.ld")


def _port_names(core: Core) -> list[str]:
    return ["port.h", f"port_{core.runner}.c", "port_helpers.c"]


def build_image(library: Library, core: Core) -> Image:
    """Compile and link a benchmark image, unless the cache has it."""
    files = bench_sources(library, core)

    def build(folder: Path) -> None:
        with TemporaryDirectory() as name:
            scratch = Path(name)
            # The port is the same for every library, so the cache nearly always has it.
            port = {file: files[file] for file in _port_names(core)}
            own, ported = (compile_objects(each, core.flags) for each in (library.files, port))
            for file, content in (own | ported).items():
                (scratch / file).write_bytes(content)
            write_sources(scratch, files)
            clang([*core.flags, *OPTIMISATION, "-c", "bench.c"], scratch)
            zig(["ld.lld", "-T", "bench.ld", *own, "bench.o", *ported, "-o", str(folder / ELF_NAME)], scratch)

    key = [compiler_version(), *core.flags, *C_FLAGS, *OPTIMISATION, *itertools.chain(*files.items())]
    return Image(library, core, Program.read(cached_folder("image", key, build) / ELF_NAME))
