"""Matrix times a vector of 16-bit values.

Enhancers that need 16 bits are mostly made of small matrices, where a call would cost as much as the sums. So the
kernel is inlined, and a block's sums go straight from its registers into the epilogue.
"""

import numpy as np

from .c_text import digit, times, total
from .context import Function
from .loops import Batch

BLOCK_ROWS = 4
CHUNK_COLUMNS = {"helium": 8, "dsp": 4}
MOST_WIDENED_WEIGHTS = 4096
"""A small matrix that many vectors meet is stored in 16 bits for SMLAD, which saves unpacking it each time."""


class Matrix16:
    """The weights lie in blocks of rows, a chunk of each row in turn."""

    def __init__(self, function: Function, name: str, weights: np.ndarray, bias: np.ndarray, vectors: int) -> None:
        self.function, (self.rows, self.columns) = function, weights.shape
        self._bias, instruction_set = bias.astype(np.int32), function.shared.instruction_set
        self._kind = instruction_set if instruction_set in CHUNK_COLUMNS else "portable"
        self._is_widened = self._kind == "dsp" and vectors > 1 and weights.size <= MOST_WIDENED_WEIGHTS
        self._chunk = 2 if self._is_widened else CHUNK_COLUMNS.get(self._kind, 1)
        # The kernel reads whole chunks, so a wider width's weights must not lie in the last one.
        stored = function.shared.widest(name, weights) if self.columns % self._chunk == 0 else weights
        padded = np.pad(stored, ((0, -len(stored) % BLOCK_ROWS), (0, -stored.shape[1] % self._chunk)))
        self._blocks = padded.reshape(-1, BLOCK_ROWS, padded.shape[1] // self._chunk, self._chunk)
        self._chunks = -(-self.columns // self._chunk)

    def patch(self, _side: str) -> str:
        return self.function.scratch("patch", 2 * self.columns, "int16_t")

    def multiply(self, vector: str, block: Batch) -> str:
        """Writes the sums of `block`, and returns those of the lanes at `i`."""
        function, code = self.function, self.function.code
        function.needs(f"dot_16_{self._kind}.h")
        number = digit(block.first, BLOCK_ROWS, len(self._blocks), self.rows)
        if bands := self._bands():
            packed = [self._packed(each[:, band]) for each, band in zip(self._blocks, bands, strict=False)]
            offsets = np.cumsum([0, *map(len, packed[:-1])])
            # A filter bank is mostly zeros: each block has its weights' offset, its first column and its chunks.
            spans = np.c_[offsets, [(band.start * self._chunk, band.stop - band.start) for band in bands]]
            table = function.constant("bands", spans.astype(np.int32))
            code.line(f"const int32_t *band = {total(table, times(number, 3))};")
            operands = f"{function.constant('weights', np.hstack(packed))} + band[0], {vector} + band[1], band[2]"
        else:
            packed = np.stack([self._packed(each) for each in self._blocks])
            weights = total(function.constant("weights", packed), times(number, packed.shape[1]))
            operands = f"{weights}, {vector}, {self._chunks}"
        if self._kind == "portable":
            operands += ", band[2]" if bands else f", {self._blocks.shape[2]}"
        code.line(f"int32_t sums[{BLOCK_ROWS}];")
        code.line(f"dot_16{'_widened' * self._is_widened}(sums, {block.size}, {operands});")
        return f"add(load_i32(sums + i), load_i32({total(function.constant('bias', self._bias), block.first, 'i')}))"

    def _bands(self) -> list[slice]:
        """For each block, the chunks that hold its weights. Empty unless skipping the others saves half the work."""
        blocks = self._blocks[: -(-self.rows // BLOCK_ROWS), :, : self._chunks]
        used = [np.flatnonzero(block.any(axis=(0, 2))) for block in blocks]
        bands = [slice(each[0], each[-1] + 1) if len(each) else slice(0, 0) for each in used]
        return bands if 2 * sum(band.stop - band.start + 1 for band in bands) < len(blocks) * self._chunks else []

    def _packed(self, block: np.ndarray) -> np.ndarray:
        if self._kind == "portable":
            return block.ravel()
        in_turn = block.swapaxes(0, 1)
        if self._kind == "helium":
            return in_turn.ravel()
        # SXTB16 takes bytes 0 and 2, then 1 and 3.
        words = in_turn.astype("<i2") if self._is_widened else in_turn[..., [0, 2, 1, 3]]
        return words.ravel().view("<u4")
