"""The instruction set of plain C, and its matrices."""

import numpy as np

from ..base import Isa
from ..matrix import Matrix
from ..matrix_16 import Matrix16


class PortableMatrix(Matrix):
    """Plain rows, which compilers vectorise well."""

    template = "dot_portable.c"
    block_heights = (4, 2, 1)

    def _packed(self, matrix: np.ndarray) -> np.ndarray:
        return matrix


class PortableNibbles(Matrix):
    """Plain rows of bytes. Each byte holds two rows' weights, as 16 * high + low + 8."""

    template = "dot_nibbles_portable.c"
    # Eight rows would spill RV32's registers.
    block_heights = (6, 4, 2)
    rows_per_byte = 2

    def _packed(self, matrix: np.ndarray) -> np.ndarray:
        return 16 * matrix[1::2] + matrix[0::2] + 8


class PortableMatrix16(Matrix16):
    """Plain rows, against 16-bit values."""

    template = "dot_16_portable.h"
    chunk_columns = 1

    def _more_operands(self, row_length: str) -> str:
        return f", {row_length}"

    def _packed(self, block: np.ndarray) -> np.ndarray:
        return block.ravel()


class Portable(Isa):
    """Plain C, which can call a vendor's dot product."""

    matrix = PortableMatrix
    matrix_16 = PortableMatrix16
    nibble_matrix = PortableNibbles
    kernels_template = "kernels_portable.h.j2"
