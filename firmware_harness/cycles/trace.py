"""The record of one call: which blocks of code ran, and which constants they read.

Neither emulator gives data addresses: QEMU does not log them, and unicorn's read hook corrupts IT blocks. So
they are worked out from the registers between blocks. That misses only a load whose pointer a block both fetches
from memory and overwrites.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from ...core.errors import ToolError
from ..building.elf import Program
from .instructions import Instruction, Load, Sum, decode_block

MOST_BLOCKS = 20_000_000
ARM_STACK_POINTER, ARM_PROGRAM_COUNTER, RISCV_STACK_POINTER = 13, 15, 2

Registers = Callable[[int], int]
"""A register's value by its number, between two blocks."""


class Block(NamedTuple):
    """Instructions that run one after another."""

    address: int
    length: int


@dataclass
class Trace:
    """The blocks that one call ran, in order, and its reads of constants."""

    blocks: list[Block] = field(default_factory=list)
    # Each is the position of the reading block in `blocks`, the address and the number of bytes.
    constant_reads: list[tuple[int, int, int]] = field(default_factory=list)
    # False if the program never made the call, so that it was made directly, with zeros for arguments.
    was_reached: bool = True


class Recorder:
    """Builds a trace as an emulator enters each block."""

    def __init__(self, program: Program, with_reads: bool) -> None:
        self.trace = Trace()
        self._program = program
        self._constants = [*program.flash_ranges(), *program.ram_constant_ranges()] if with_reads else []
        self._plans: dict[Block, tuple[list[Load], list[Load]]] = {}
        self._pending: list[Load] = []

    def enter(self, block: Block, registers: Registers) -> None:
        blocks = self.trace.blocks
        if len(blocks) == MOST_BLOCKS:
            name = self._program.function_at(blocks[0].address).name
            raise ToolError(f"{name} had not returned after {MOST_BLOCKS:,} blocks of code")
        if self._constants:
            if block not in self._plans:
                self._plans[block] = _plan(decode_block(self._program, *block), block.address, self._program.is_arm)
            self._note(self._pending, len(blocks) - 1, registers)
            at_start, self._pending = self._plans[block]
            self._note(at_start, len(blocks), registers)
        blocks.append(block)

    def _note(self, loads: list[Load], position: int, registers: Registers) -> None:
        for load in loads:
            address = (
                load.address.constant + sum(registers(each) << shift for each, shift in load.address.registers)
            ) % 2**32
            if any(address in each for each in self._constants):
                self.trace.constant_reads.append((position, address, load.size))


def _plan(block: tuple[Instruction, ...], address: int, is_arm: bool) -> tuple[list[Load], list[Load]]:
    """The block's loads, in terms of the registers at its start, and failing that of those at its end."""
    at_start: list[Load] = []
    at_end: list[Load] = []
    values: dict[int, Sum | None] = {number: Sum(((number, 0),)) for number in range(32)}
    for instruction in block:
        if is_arm:
            values[ARM_PROGRAM_COUNTER] = Sum((), (address + 4) // 4 * 4)
        changes = {int(name[1:]) for name in instruction.results if name[0] == "r" and name[1:].isdigit()}
        if (load := instruction.load) is not None:
            base = load.address.registers[0][0]
            if base != (ARM_STACK_POINTER if is_arm else RISCV_STACK_POINTER):
                known = _substituted(load.address, values)
                _append(at_start if known else at_end, load._replace(address=known or load.address))
            values[base] = _substituted(Sum(((base, 0),), load.advance), values)
        at_end = [each for each in at_end if changes.isdisjoint(dict(each.address.registers))]
        values |= dict.fromkeys(changes, instruction.computes and _substituted(instruction.computes, values))
        address += instruction.size
    return at_start, at_end


def _substituted(wanted: Sum, values: dict[int, Sum | None]) -> Sum | None:
    registers, constant = (), wanted.constant
    for number, shift in wanted.registers:
        value = values[number]
        if value is None or len(registers) > 4:
            return None
        registers += tuple((each, inner + shift) for each, inner in value.registers)
        constant += value.constant << shift
    return Sum(registers, constant)


def _append(loads: list[Load], load: Load) -> None:
    """A stream through one pointer becomes one long read."""
    for index, earlier in enumerate(loads):
        gap = load.address.constant - earlier.address.constant
        if earlier.address.registers == load.address.registers and 0 <= gap <= earlier.size:
            loads[index] = earlier._replace(size=max(earlier.size, gap + load.size))
            return
    loads.append(load)
