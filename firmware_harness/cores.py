"""The processor cores that Stapes can build for and run."""

from dataclasses import dataclass
from typing import Literal

from ..codegen import InstructionSet

Runner = Literal["unicorn", "qemu", "host"]


@dataclass(frozen=True)
class Core:
    name: str
    instruction_set: InstructionSet
    runner: Runner
    flags: tuple[str, ...] = ()
    # How far a board may lie from the cycle estimate, as a share of it. docs/cycles.md has the evidence.
    cycle_error: float = 0
    # For a DSP that cannot be emulated: its most products a cycle. RV32 runs in its place.
    peak_macs: int = 0

    @property
    def is_arm(self) -> bool:
        return self.name.startswith("cortex")


def _cortex(name: str, triple: str) -> tuple[str, ...]:
    return f"--target={triple}", f"-mcpu={name}"


RV32 = ("--target=riscv32-none-elf", "-march=rv32imc")
CORES = {
    core.name: core
    for core in (
        Core("cortex-m4", "dsp", "unicorn", _cortex("cortex-m4", "thumbv7em-none-eabi"), 0.3),
        Core("cortex-m7", "dsp", "unicorn", _cortex("cortex-m7", "thumbv7em-none-eabi"), 0.35),
        Core("cortex-m33", "dsp", "unicorn", _cortex("cortex-m33", "thumbv8m.main-none-eabi"), 0.25),
        Core("cortex-m55", "helium", "qemu", _cortex("cortex-m55", "thumbv8.1m.main-none-eabihf"), 0.2),
        Core("rv32imc", "portable", "unicorn", RV32, 0.5),
        Core("hifi4", "portable", "unicorn", RV32, 0.6, peak_macs=8),
        Core("hifi5", "portable", "unicorn", RV32, 0.6, peak_macs=16),
        Core("host", "portable", "host"),
    )
}
