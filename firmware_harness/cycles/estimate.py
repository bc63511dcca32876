"""Cycles for each executed block: the pipeline's, plus the waits for flash."""

import functools
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..building.elf import Program
from ..targets.devices import Memory
from .instructions import Instruction, decode_block
from .pipeline import Pipeline
from .trace import Block, Trace


@dataclass(frozen=True)
class Costs:
    """Arrays with one entry for each block of the trace."""

    instructions: np.ndarray
    pipeline_cycles: np.ndarray
    wait_cycles: np.ndarray

    @property
    def cycles(self) -> np.ndarray:
        return self.pipeline_cycles + self.wait_cycles


class _Cache:
    """Least recently used lines. It starts empty, because other code runs between frames."""

    def __init__(self, size: int, line_bytes: int) -> None:
        self._capacity, self._lines = max(1, size // line_bytes), OrderedDict[int, None]()

    def misses(self, line: int) -> bool:
        if line in self._lines:
            self._lines.move_to_end(line)
            return False
        self._lines[line] = None
        if len(self._lines) > self._capacity:
            self._lines.popitem(last=False)
        return True


def estimate(program: Program, trace: Trace, pipeline: Pipeline, memory: Memory | None) -> Costs:
    """Estimate the cycles and waits of each block in a trace."""
    code = {block: decode_block(program, *block) for block in set(trace.blocks)}
    ends = {block: block.address + sum(each.size for each in instructions) for block, instructions in code.items()}
    cycles = _pipeline_cycles(trace.blocks, code, ends, pipeline)
    is_slow = memory is not None and (memory.code_wait or memory.weights_wait)
    waits = _waits(trace, ends, cycles, program, memory) if memory and is_slow else np.zeros(len(cycles))
    return Costs(np.array([block.length for block in trace.blocks]), cycles, waits)


def _pipeline_cycles(
    blocks: list[Block], code: dict[Block, tuple[Instruction, ...]], ends: dict[Block, int], pipeline: Pipeline
) -> np.ndarray:
    steps = Counter(pairwise(blocks))
    outcomes: Counter[tuple[int, bool]] = Counter()
    for (previous, block), count in steps.items():
        outcomes[ends[previous], block.address != ends[previous]] += count
    alone = functools.cache(lambda block: pipeline.cycles(code[block]))

    def after(previous: Block, block: Block) -> float:
        """A block is timed behind the one before it, whose results it may wait for."""
        cycles: float = pipeline.cycles(code[previous] + code[block]) - alone(previous)
        branch, is_taken = code[previous][-1], block.address != ends[previous]
        if is_taken and branch.kind != "loop":
            straddles = block.address % 4 == 2 and code[block][0].size == 4
            cycles += pipeline.taken_branch + pipeline.straddling_target * straddles
        # A predictor misses a branch's rarer outcome, and its first sight of a taken one.
        this_way, other_way = outcomes[ends[previous], is_taken], outcomes[ends[previous], not is_taken]
        return cycles + pipeline.misprediction * (1 if this_way <= other_way else is_taken / this_way)

    costs = {step: after(*step) for step in steps}
    return np.array([alone(blocks[0]), *map(costs.__getitem__, pairwise(blocks))], float)


def _waits(trace: Trace, ends: dict[Block, int], cycles: np.ndarray, program: Program, memory: Memory) -> np.ndarray:
    blocks, size, cache = trace.blocks, memory.line_bytes, _Cache(memory.code_cache, memory.line_bytes)
    data = cache if memory.shares_cache else _Cache(memory.data_cache, size)
    flash, in_ram = program.flash_ranges(), program.ram_constant_ranges()
    reads = defaultdict[int, list[tuple[int, range]]](list)
    for position, address, length in trace.constant_reads:
        # A RAM that never waits is not read through the cache.
        if wait := memory.ram_wait_states if any(address in each for each in in_ram) else memory.weights_wait:
            reads[position].append((wait, range(address // size, (address + length - 1) // size + 1)))
    lines = {
        block: range(block.address // size, (end - 1) // size + 1)
        if memory.code_wait and any(block.address in each for each in flash)
        else range(0)
        for block, end in ends.items()
    }
    waits, previous = np.zeros(len(blocks)), -2
    for position, block in enumerate(blocks):
        for line in lines[block]:
            if line != previous and cache.misses(line):
                # The prefetcher reads the next line while this one's instructions run.
                is_prefetched = memory.prefetches and line == previous + 1
                hidden = cycles[position] * size / (ends[block] - block.address) - 1 if is_prefetched else 0
                waits[position] += max(0, memory.code_wait - hidden)
            previous = line
        for wait, read in reads.get(position, ()):
            waits[position] += wait * sum(map(data.misses, read))
    return waits
