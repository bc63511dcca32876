"""Holds a build's figures against a device's budget."""

from typing import Literal

from pydantic import BaseModel

from .devices import Device

Verdict = Literal["fits", "marginal", "over"]


class Limit(BaseModel):
    """One figure beside what the budget allows of it."""

    name: Literal["time", "ram", "flash", "latency", "end-to-end latency"]
    unit: str
    used: float
    allowed: float
    # The share by which `used` may be wrong. Zero for what was counted.
    error: float = 0

    @property
    def label(self) -> str:
        return "RAM" if self.name == "ram" else self.name

    @property
    def verdict(self) -> Verdict:
        if self.used * (1 + self.error) <= self.allowed:
            return "fits"
        return "marginal" if self.used * (1 - self.error) <= self.allowed and self.error else "over"

    def __str__(self) -> str:
        digits = 2 if self.unit == "ms" else 0
        used, allowed, excess = (
            f"{value:,.{digits}f}" for value in (self.used, self.allowed, self.used - self.allowed)
        )
        figures = f"{self.label} {used} of {allowed} {self.unit}" + (" (estimate)" if self.error else "")
        if self.verdict == "marginal":
            return f"{figures}, within the estimate's {self.error:.0%} error of the limit"
        return (
            f"{figures}, over by {excess} {self.unit} ({self.used / self.allowed - 1:.0%})"
            if self.verdict == "over"
            else figures
        )


def memory_limits(device: Device, ram_bytes: int, code_bytes: int, constant_bytes: int) -> list[Limit]:
    """Hold RAM and flash against the device's."""
    if device.memory is not None:
        # What runs from RAM is copied there from flash, and so takes both.
        ram_bytes += code_bytes * (device.memory.code_in == "ram") + constant_bytes * (
            device.memory.weights_in == "ram"
        )
    limits = []
    if device.allowed_ram is not None:
        limits.append(Limit(name="ram", unit="bytes", used=ram_bytes, allowed=device.allowed_ram))
    if device.allowed_flash is not None:
        limits.append(Limit(name="flash", unit="bytes", used=code_bytes + constant_bytes, allowed=device.allowed_flash))
    return limits


def time_limits(device: Device, cycles: int, hop_ms: float, error: float) -> list[Limit]:
    """Hold a frame's cycles against the device's share of a hop."""
    used = device.milliseconds(cycles)
    return (
        []
        if used is None
        else [Limit(name="time", unit="ms", used=used, allowed=hop_ms * device.cpu_share, error=error)]
    )


def latency_limits(device: Device, algorithmic_ms: float, end_to_end_ms: float) -> list[Limit]:
    """Hold both latencies against any that the device states."""
    limits = []
    if device.latency_ms is not None:
        limits.append(Limit(name="latency", unit="ms", used=algorithmic_ms, allowed=device.latency_ms))
    if device.end_to_end_ms is not None:
        limits.append(Limit(name="end-to-end latency", unit="ms", used=end_to_end_ms, allowed=device.end_to_end_ms))
    return limits


def overall(limits: list[Limit]) -> Verdict | None:
    """Give the worst of the limits' verdicts, or None if there are none."""
    worst_first: list[Verdict] = ["over", "marginal", "fits"]
    return min((limit.verdict for limit in limits), key=worst_first.index, default=None)
