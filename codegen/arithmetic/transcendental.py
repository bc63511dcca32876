"""The fixed-point exponential and its relatives, rounding step for step as TFLM's do.

A name's Qn is the number of integer bits in a signed 32-bit value.
"""

import math
from collections.abc import Callable

import numpy as np

from .fixed_point import INT32_MAX, Multiplier, divide_by_power_of_two, doubling_high

ONE = INT32_MAX


def _constant(real: float, integer_bits: int = 0) -> int:
    return round(real * 2 ** (31 - integer_bits))


def saturating_shift(x: np.ndarray, bits: int) -> np.ndarray:
    """Shift left, stopping at the ends of 32 bits."""
    return np.clip(x << bits, -(2**31), INT32_MAX)


def exp_of_negative(x: np.ndarray, integer_bits: int) -> np.ndarray:
    """exp(x) in Q0, for x <= 0: a Taylor series on the last quarter, times a factor for each higher bit."""
    quarter = 1 << 29 - integer_bits
    last_quarter = (x & quarter - 1) - quarter
    t = saturating_shift(last_quarter, integer_bits) + (1 << 28)
    t2 = doubling_high(t, t)
    higher = doubling_high(divide_by_power_of_two(doubling_high(t2, t2), 2) + doubling_high(t2, t), _constant(1 / 3))
    centre = _constant(math.exp(-1 / 8))
    result = centre + doubling_high(t + divide_by_power_of_two(higher + t2, 1), centre)
    whole_quarters = last_quarter - x
    for exponent in range(-2, min(integer_bits, 5)):
        is_set = whole_quarters & 1 << 31 - integer_bits + exponent != 0
        result = np.where(is_set, doubling_high(result, _constant(math.exp(-(2.0**exponent)))), result)
    return np.where(x == 0, ONE, result)


def _two_over_one_plus(x: np.ndarray) -> np.ndarray:
    """2 / (1 + x) in Q2, for x in Q0, by three Newton steps."""
    half_denominator = (x + ONE + 1) >> 1
    estimate = _constant(48 / 17, 2) + doubling_high(half_denominator, _constant(-32 / 17, 2))
    for _ in range(3):
        error = (1 << 29) - doubling_high(half_denominator, estimate)
        estimate = estimate + saturating_shift(doubling_high(estimate, error), 2)
    return estimate


def reciprocals(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find for positive integers: mantissas in Q0, and the right shifts that go with them."""
    shifts = np.log2(values).astype(np.int64)
    return saturating_shift(_two_over_one_plus((values << 31 - shifts) - 2**31), 1), shifts


def sigmoid_q4(x: np.ndarray) -> np.ndarray:
    """Compute the sigmoid of values with four integer bits, giving Q31."""
    positive = saturating_shift(_two_over_one_plus(exp_of_negative(-np.abs(x), 4)), 1)
    return np.select([x > 0, x < 0], [positive, ONE - positive], 1 << 30)


def tanh_q4(x: np.ndarray) -> np.ndarray:
    """Compute tanh of values with four integer bits, giving Q31."""
    # Read as Q5, the same bits are 2x.
    return np.sign(x) * saturating_shift(_two_over_one_plus(exp_of_negative(-np.abs(x), 5)) - (1 << 29), 2)


def inverse_square_root(value: int) -> Multiplier:
    """Compute one over a square root in fixed point. By five Newton steps in Q3, from a guess of one."""
    if value <= 1:
        return Multiplier(ONE, 0)
    pairs = (31 - value.bit_length()) // 2 - 1
    half_input = divide_by_power_of_two(np.array(value << 2 * pairs >> 1), 1)
    x = np.array(1 << 28)
    for _ in range(5):
        cube = saturating_shift(doubling_high(doubling_high(x, x), x), 6)
        x = saturating_shift(doubling_high(x, _constant(1.5, 3)) - doubling_high(half_input, cube), 3)
    mantissa = int(doubling_high(x, _constant(math.sqrt(0.5))))
    return Multiplier(mantissa << max(pairs - 11, 0), min(pairs - 11, 0))


def _sigmoid_knots() -> np.ndarray:
    """The 256 points, 1/24 apart, between which TFLM interpolates its 16-bit sigmoid and tanh."""

    def exact(knot: np.ndarray) -> np.ndarray:
        return 65536 / (1 + np.exp(-knot / 24))

    knots = np.arange(255)
    # Each is raised by half the sag of its chord, and the last is the ceiling.
    sag = exact(knots + 0.5) - (exact(knots) + exact(knots + 1)) / 2
    return np.append(np.rint(exact(knots) + sag / 2), 65535).astype(np.uint16)


def squashing_lines(op: str) -> tuple[np.ndarray, np.ndarray]:
    """TFLM's 16-bit sigmoid or tanh as 512 straight lines, from the most negative input up: intercepts and slopes.

    The intercepts hold the rounding, and the mirroring of the negative half.
    """
    is_sigmoid, knots = op == "sigmoid", _sigmoid_knots().astype(np.int64)
    bits, ceiling = (9, 65534) if is_sigmoid else (8, 65535)
    slopes = np.append(np.diff(knots), 0)
    intercepts = np.append(knots[:-1], ceiling) - np.arange(256) * slopes << bits
    above, below = (2**9, 2**25 + 2**9 - 1) if is_sigmoid else (2**7 - 2**23, 2**23 + 2**7 - 1)
    lines = np.append(below - intercepts[::-1], above + intercepts), np.append(slopes[::-1], slopes)
    return lines[0].astype(np.int32), lines[1].astype(np.uint16)


def interpolation_table(function: Callable[[np.ndarray], np.ndarray], scale: float, zero_point: int) -> np.ndarray:
    """Make TFLM's 513 values of a function from 16 bits to a Q15 fraction, which it works out in single precision.

    Each is moved by half of the error that a straight line to the next would have in the middle.
    """

    def rounded(values: np.ndarray) -> np.ndarray:
        return np.trunc(values.astype(np.float64) + np.copysign(0.5, values)).astype(np.float32)

    lowest, highest = np.float32(scale) * np.array([-32768 - zero_point, 32767 - zero_point], np.float32)
    step, unit = (highest - lowest) / 512, np.float32(2 / 65535)
    points, gain = lowest + np.arange(513, dtype=np.float32) * step, 65536 / (unit * 32767 - unit * -32768)
    values, middles = (
        function(x.astype(np.float64)).astype(np.float32) * gain for x in (points, points[:-1] + step / 2)
    )
    errors = rounded((values[1:] + rounded(values[:-1])) / 2) - rounded(middles)
    return (rounded(values) - np.append(rounded(errors / 2), 0)).clip(-32768, 32767).astype(np.int16)
