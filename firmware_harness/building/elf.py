"""What the emulators and the cycle model need to know of a linked program."""

import bisect
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from ...core.errors import InputError, unknown_name

MACHINES = {"EM_ARM": True, "EM_RISCV": False}
MOST_SECTION_BYTES = 2**28
BENCH_CONSTANTS_IN_RAM = ".library_constants_in_ram"


class Section(NamedTuple):
    """A section of a program that takes memory."""

    name: str
    address: int
    size: int
    is_writable: bool
    content: bytes
    is_constant_in_ram: bool = False

    @property
    def addresses(self) -> range:
        return range(self.address, self.address + self.size)


class Function(NamedTuple):
    """A function's address and name."""

    address: int
    name: str


@dataclass(frozen=True)
class Program:
    """A linked program's sections and symbols."""

    path: Path
    is_arm: bool
    entry: int
    sections: list[Section]
    # Initial values of RAM, where they lie in flash for the start-up code to copy.
    load_images: list[tuple[int, bytes]]
    functions: list[Function]
    symbols: dict[str, int]

    @classmethod
    def read(cls, path: Path) -> Program:
        try:
            with path.open("rb") as stream:
                return cls._of(path, ELFFile(stream))
        except ELFError as error:
            raise InputError(f"{path} is not a whole ELF file") from error

    @classmethod
    def _of(cls, path: Path, elf: Any) -> Program:
        if elf.elfclass != 32 or elf["e_machine"] not in MACHINES or elf["e_type"] != "ET_EXEC":
            raise InputError(f"{path} is not a linked program for a 32-bit Arm or RISC-V core")
        table = elf.get_section_by_name(".symtab")
        if table is None:
            raise InputError(f"{path} has no symbols; link it without stripping")
        placed = [each for each in elf.iter_sections() if each["sh_flags"] & SH_FLAGS.SHF_ALLOC and each["sh_size"]]
        if not placed or sum(each["sh_size"] for each in placed) > MOST_SECTION_BYTES:
            raise InputError(f"{path} is empty, or over the limit of {MOST_SECTION_BYTES >> 20} MiB of memory")
        copied = [each for each in elf.iter_segments("PT_LOAD") if each["p_paddr"] != each["p_vaddr"]]

        def is_constant_in_ram(section: Any) -> bool:
            is_constant = not section["sh_flags"] & (SH_FLAGS.SHF_WRITE | SH_FLAGS.SHF_EXECINSTR)
            is_copied = any(each.section_in_segment(section) for each in copied)
            return section.name == BENCH_CONSTANTS_IN_RAM or (is_constant and is_copied)

        sections = [
            Section(
                each.name,
                each["sh_addr"],
                each["sh_size"],
                bool(each["sh_flags"] & SH_FLAGS.SHF_WRITE),
                b"" if each["sh_type"] == "SHT_NOBITS" else each.data(),
                is_constant_in_ram(each),
            )
            for each in placed
        ]
        images = [(each["p_paddr"], each.data()) for each in copied]
        symbols = list(table.iter_symbols())
        functions = sorted(
            Function(each["st_value"] & ~1, each.name) for each in symbols if each["st_info"]["type"] == "STT_FUNC"
        )
        values = {each.name: each["st_value"] for each in symbols}
        return cls(path, MACHINES[elf["e_machine"]], elf["e_entry"], sections, images, functions, values)

    def function(self, name: str) -> int:
        addresses = {function.name: function.address for function in self.functions}
        if name not in addresses:
            raise unknown_name("function", name, addresses)
        return addresses[name]

    def function_at(self, address: int) -> Function:
        index = bisect.bisect_left(self.functions, (address + 1,)) - 1
        return self.functions[index] if index >= 0 else Function(0, "unknown")

    def code(self, address: int, most_bytes: int) -> bytes:
        for section in self.sections:
            if 0 <= address - section.address < len(section.content):
                return section.content[address - section.address : address - section.address + most_bytes]
        raise InputError(f"{self.path} runs code at {address:#x} that is not in the file")

    def flash_ranges(self) -> list[range]:
        """Where its code and constants lie, but for the constants that are copied to RAM."""
        return [each.addresses for each in self.sections if not each.is_writable and not each.is_constant_in_ram]

    def ram_constant_ranges(self) -> list[range]:
        return [each.addresses for each in self.sections if each.is_constant_in_ram]


def instruction_bytes(code: bytes | bytearray, at: int, is_arm: bool) -> int:
    """Find the length of the instruction at `at`."""
    is_long = code[at + 1] >= 0xE8 if is_arm else code[at] & 3 == 3
    return 4 if is_long else 2
