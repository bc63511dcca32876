"""Says why nothing fits with acceptable sound, and what budget would do."""

import math

from ...firmware_harness.targets.budget import estimated_mw
from ...firmware_harness.targets.devices import Device
from ...fitting.costs import Cost
from ..report.fit_results import Trial
from ..report.results import Report
from .trials import most_cycles

CLEARLY_CLOSER_DB = 3


def advice(report: Report, device: Device, least: Cost | None, obstacle: str | None) -> list[str]:
    """`least` is what the model would use with all cut that can be, if even that is over.

    `obstacle` says why it cannot be trained, if it cannot.
    """
    assert report.fitting is not None
    lines, most_db, trials = [], report.fitting.most_distortion_db, report.fitting.trials
    if late := [each for each in report.variants[0].limits if "latency" in each.name and each.verdict != "fits"]:
        lines.append(f"The {late[0].name} is set by the model's framing, so the device must allow {late[0].used:g} ms.")
    elif obstacle:
        lines.append(f"The model cannot be pruned or distilled, since {obstacle}.")
    elif least is not None:
        floor = Trial(
            means="pruning",
            cycles=round(least.cycles),
            flash_bytes=round(least.flash),
            ram_bytes=round(least.ram),
            distortion_db=None,
        )
        needs = _needs(floor, report, device)
        lines.append(
            "Cutting all that can be cut is not enough"
            + (f": that would need about {needs} (estimate)." if needs else ".")
        )
    written = trials[report.fitting.chosen]
    if report.variants[0].sound and report.variants[0].sound.faults and written.distortion_db is not None:
        most_db = min(most_db, written.distortion_db - CLEARLY_CLOSER_DB)
    good = [each for each in trials if each is trials[0] or each.is_within(most_db)]
    best = min(good, key=lambda each: max(_shares(each, report, device).values(), default=0))
    if needs := _needs(best, report, device):
        basis = "" if best.verdict else ", by an estimate from a form on the way"
        lines.append(f"A budget that would do is {needs}{basis}.")
    if any(each.means == "distillation" for each in trials):
        lines.append("More --minutes, or more recordings in --calib, may get further.")
    return lines


def _shares(trial: Trial, report: Report, device: Device) -> dict[str, float]:
    """What it takes of each limit."""
    widest = report.variants[0]
    shares = {"time": trial.cycles / most_cycles(device.model_copy(update={"power_mw": None}), widest)}
    if device.power_mw and widest.hop_ms:
        cycles = trial.cycles * (1 + device.processor.cycle_error)
        shares["power"] = (estimated_mw(device, cycles, widest.hop_ms) or 0) / device.power_mw
    for name, used, allowed in (
        ("flash", trial.flash_bytes, device.allowed_flash),
        ("ram", trial.ram_bytes, device.allowed_ram),
    ):
        shares |= {name: used / allowed} if allowed else {}
    return shares


def _needs(trial: Trial, report: Report, device: Device) -> str:
    """The flags stand together, so that they can be pasted."""
    flags, others = list[str](), list[str]()
    for name, share in _shares(trial, report, device).items():
        if share > 1 and name == "power":
            others.append(f"power_mw = {math.ceil(10 * share * (device.power_mw or 0)) / 10:g} in the device's file")
        elif share > 1 and name != "time":
            flags.append(f"--{name} {math.ceil(getattr(trial, f'{name}_bytes') / 1000)}kB")
        elif 1 < share <= 1 / device.cpu_share:
            flags.append(f"--cpu-share {math.ceil(100 * share * device.cpu_share)}%")
        elif share > 1:
            others.append(f"a core that is {share:.2f} times as quick")
    return ", and ".join(filter(None, [" ".join(flags), *others]))
