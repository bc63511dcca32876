"""Limits on models, far above what a microcontroller can hold. Past them, input is refused at once."""

MOST_MODEL_BYTES = 512 * 2**20
MOST_NODES = 50_000
MOST_TENSOR_VALUES = 2**24
MOST_KERNEL_TAPS = 1024
