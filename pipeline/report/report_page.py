"""`report.html`: the verdict, then the plots and the audio, then every table."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, get_args

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from ...audio.files import wav_bytes
from ...audio.front_ends.framing import Framing
from ...audio.listening import listening_hop
from ...audio.metrics import METRIC_TITLES, RATINGS
from .fit_report import change_table
from .fit_results import Means
from .page import Picture, new_figure, plain, render_page
from .results import Report, VariantReport
from .tables import cost_table, layer_tables, summary_tables, wiring_tables

MOST_LAYERS = 16
SPECTROGRAM_RANGE_DB = 70
BUDGET_STYLE = {"color": "#b3261e", "linestyle": "--", "linewidth": 1.2}


class Listening(NamedTuple):
    """Versions of one clip to compare by ear."""

    title: str
    caption: str
    sample_rate: int
    sounds: dict[str, np.ndarray]


def report_html(report: Report, clips: Sequence[Listening]) -> str:
    """Write `report.html`."""
    shown = next((each for each in report.variants if each.name == report.widest_that_fits), report.variants[0])
    costs = cost_table(report)
    sections = [
        *_trials(report),
        *_quality_against_cost(report),
        costs,
        *_frame_time(report),
        *_by_layer(shown),
        *_memory_map(report),
        *map(spectrograms, clips),
        *(table for table in summary_tables(report) if table != costs and not table.title.startswith("Error")),
        *([change_table(report.fitting)] if report.fitting else []),
        *wiring_tables(report),
        *layer_tables(report),
    ]
    mood = "neutral" if shown.verdict is None else "bad" if report.fails else "good"
    return render_page(f"{report.model} on {report.device}", report.conclusion(), mood, sections)


def _time_axis(report: Report) -> tuple[str, list[float]]:
    """The best unit that the device has, and each width's worst frame in it."""
    for label, field in (
        ("ms (estimate)", "estimated_ms_per_frame"),
        ("instructions", "instructions_per_frame"),
        ("cycles (estimate)", "cycles_per_frame"),
    ):
        if getattr(report.variants[0], field) is not None:
            return label, [getattr(each, field) for each in report.variants]
    return "MACs", [each.macs_per_frame for each in report.variants]


def _draw_budget(axes: Axes, variant: VariantReport, name: str, is_vertical: bool = True) -> None:
    for limit in (each for each in variant.limits if each.name == name):
        (axes.axvline if is_vertical else axes.axhline)(
            limit.allowed, label="deadline" if name == "time" else "budget", **BUDGET_STYLE
        )


def _quality_against_cost(report: Report) -> Iterator[Picture]:
    unprocessed = report.evaluation.unprocessed if report.evaluation and not report.sampling else {}
    if (
        metric := next(
            (name for name, value in unprocessed.items() if value is not None and name not in RATINGS[:-1]), None
        )
    ) is None:
        return
    figure, (unit, times), widths = new_figure(3.2), _time_axis(report), report.variants
    panels = [("time", f"worst frame, {unit}", times), ("ram", "RAM, bytes", [each.ram_bytes for each in widths])]
    if widths[0].flash_bytes is not None:
        panels.append(("flash", "flash, bytes", [each.flash_bytes for each in widths]))
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (limit, label, costs) in zip(row, panels, strict=True):
        for kind, name, style in (("int8", "firmware", "o-"), ("float", "float", "k+")):
            if kind in widths[0].quality:
                axes.plot(costs, [each.quality[kind][metric] for each in widths], style, label=name)
        for cost, each in zip(costs, widths, strict=True):
            axes.annotate(
                each.name, (cost, each.quality["int8"][metric]), (6, -10), textcoords="offset points", fontsize=8
            )
        axes.margins(y=0.2)
        _draw_budget(axes, widths[0], limit)
        axes.set(xlabel=label, xlim=(0, 1.15 * axes.get_xlim()[1]))
        axes.xaxis.set_major_formatter(EngFormatter() if max(costs) > 1000 else "{x:g}")
    row[0].set_ylabel(METRIC_TITLES[metric][0])
    figure.legend(*row[1].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    caption = f"Unprocessed, the audio scores {unprocessed[metric]:.2f}. To fit, a width must lie left of every budget."
    yield Picture.of("Quality against cost", figure, caption)


def _trials(report: Report) -> Iterator[Picture]:
    fitting = report.fitting
    if fitting is None or not (trials := [each for each in fitting.trials if each.distortion_db is not None]):
        return
    allowed = {limit.name: limit.allowed for limit in report.image.limits}
    allowed["time"] = fitting.most_cycles or math.inf
    panels = {
        "time": ("cycles", "cycles (estimate)"),
        "flash": ("flash_bytes", "flash, bytes"),
        "ram": ("ram_bytes", "RAM, bytes"),
    }
    figure = new_figure(3.2)
    row = figure.subplots(1, len(panels), sharey=True)
    for axes, (limit, (field, label)) in zip(row, panels.items(), strict=True):
        for means, marker in zip(get_args(Means), "os^.*", strict=True):
            if own := [each for each in trials if each.means == means]:
                axes.plot(
                    [getattr(each, field) for each in own],
                    np.array([each.distortion_db for each in own]),
                    marker,
                    label=means,
                    markersize=9,
                )
        most = max(getattr(each, field) for each in trials)
        if allowed.get(limit, math.inf) < 3 * most:
            axes.axvline(allowed[limit], **BUDGET_STYLE)
        axes.axhline(fitting.most_distortion_db, **BUDGET_STYLE)
        axes.set(xlabel=label, xlim=(0, 1.1 * axes.get_xlim()[1]))
        axes.locator_params("x", nbins=4)
        axes.xaxis.set_major_formatter(EngFormatter())
    row[0].set_ylabel("distortion against the original, dB")
    row[0].invert_yaxis()
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    caption = "Higher is closer to the original. To fit, a form must lie left of each budget and above the limit."
    yield Picture.of("Quality against cost, for each form that was tried", figure, caption)


def _frame_time(report: Report) -> Iterator[Picture]:
    if len(report.variants[0].instructions_by_frame) < 2:
        return
    figure, (unit, worsts) = new_figure(3), _time_axis(report)
    timeline, spread = figure.subplots(1, 2, sharey=True, width_ratios=(4, 1))
    edges = np.linspace(0, 1.01 * max(worsts), 100)
    spread.update_datalim([(0, 0), (0, edges[-1])])
    for each, worst in zip(report.variants, worsts, strict=True):
        times = np.array(each.instructions_by_frame) * worst / (each.instructions_per_frame or 1)
        (line,) = timeline.plot(times, label=each.name)
        timeline.axhline(worst, color=line.get_color(), linestyle=":", linewidth=1)
        if report.cycles and "estimate" in unit:
            error = report.cycles.error
            timeline.fill_between(
                range(len(times)), times * (1 - error), times * (1 + error), color=line.get_color(), alpha=0.1
            )
        counts = np.histogram(times, edges)[0]
        # Most bins are empty, and each bar is slow to draw.
        used = np.flatnonzero(counts)
        spread.barh(edges[used], counts[used], edges[1], align="edge", color=line.get_color())
    for axes in (timeline, spread):
        _draw_budget(axes, report.variants[0], "time", is_vertical=False)
    timeline.set(xlabel="frame", ylabel=unit, ylim=(0, None))
    spread.set_xlabel("frames")
    figure.legend(*timeline.get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False)
    caption = "Dotted lines are the worst frames, by which the verdict goes." + " Bands are the estimate's error." * (
        "estimate" in unit
    )
    yield Picture.of("Frame time against the deadline" if report.clock_mhz else "Frame time", figure, caption)


def _by_layer(variant: VariantReport) -> Iterator[Picture]:
    costly = sorted(variant.layers, key=lambda each: -each.cycles)[:MOST_LAYERS]
    errors = variant.precision.layers if variant.precision else []
    harmful = [(each.name, each.distortion_db) for each in errors if each.distortion_db is not None][:MOST_LAYERS]
    if not (costly or harmful):
        return
    figure = new_figure(1 + 0.2 * max(len(costly), len(harmful)))
    row = list(figure.subplots(1, bool(costly) + bool(harmful), squeeze=False)[0])

    def panel(names: list[str], label: str) -> Axes:
        axes = row.pop(0)
        axes.set_yticks(range(len(names)), [plain(name[-28:]) for name in names], fontsize=8)
        axes.set(xlabel=label, ylim=(len(names) - 0.4, -0.6))
        return axes

    if costly:
        axes = panel([each.name for each in costly], "cycles (estimate)")
        axes.barh(range(len(costly)), [each.cycles for each in costly])
        axes.barh(range(len(costly)), [each.wait_cycles for each in costly], color="0.7")
        axes.xaxis.set_major_formatter(EngFormatter())
    if harmful:
        floor, levels = harmful[-1][1] - 3, np.array([level for _, level in harmful])
        axes = panel([name for name, _ in harmful], "distortion that it adds, dB (estimate)")
        axes.barh(range(len(harmful)), levels - floor, left=floor, color="C1")
    caption = "The largest of each. Grey is time spent waiting for flash. The tables below hold every layer."
    yield Picture.of(f"Time and error by layer, at {variant.name}", figure, caption)


def _memory_map(report: Report) -> Iterator[Picture]:
    maps = {each.name: each.memory_map for each in report.variants if each.memory_map}
    if not maps:
        return
    figure = new_figure(1.5 + 0.35 * len(maps))
    for axes, kind, title in zip(figure.subplots(1, 2, sharey=True), ("ram", "flash"), ("RAM", "flash"), strict=True):
        parts, ends = [getattr(each, kind) for each in maps.values()], np.zeros(len(maps))
        for name in parts[0]:
            sizes = [each[name] for each in parts]
            axes.barh(list(maps), sizes, left=ends, label=name)
            ends += sizes
        allowed = next((limit.allowed for limit in report.variants[0].limits if limit.name == kind), None)
        # A budget far away would squeeze the map into a line.
        if allowed and allowed < 3 * ends.max():
            _draw_budget(axes, report.variants[0], kind)
        axes.set(
            xlabel=f"{title}, bytes" + (f" (budget {allowed:,.0f})" if allowed else ""), ylim=(len(maps) - 0.4, -0.6)
        )
        axes.xaxis.set_major_formatter(EngFormatter())
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, fontsize=8, frameon=False)
    yield Picture.of("Memory map", figure, "Each width built alone.")


def spectrograms(clip: Listening) -> Picture:
    """Draw each version of a clip, with its player."""
    half, figure = listening_hop(clip.sample_rate), new_figure(2.4)
    framing = Framing(fft_size=2 * half, hop=half // 2, window="hann")
    levels = [20 * np.log10(np.abs(framing.spectra(np.pad(each, half))).T + 1e-7) for each in clip.sounds.values()]
    row = figure.subplots(1, len(levels), sharey=True, squeeze=False)[0]
    for axes, level, (name, samples) in zip(row, levels, clip.sounds.items(), strict=True):
        extent, top = (0, max(len(samples), 1) / clip.sample_rate, 0, clip.sample_rate / 2000), levels[0].max()
        axes.imshow(
            level, "magma", origin="lower", aspect="auto", extent=extent, vmin=top - SPECTROGRAM_RANGE_DB, vmax=top
        )
        axes.set_title(plain(name[: 90 // len(row)]), fontsize=10)
        axes.set_xlabel("seconds")
    row[0].set_ylabel("kHz")
    sounds = [(name, wav_bytes(samples, clip.sample_rate)) for name, samples in clip.sounds.items()]
    return Picture.of(clip.title, figure, clip.caption, sounds)
