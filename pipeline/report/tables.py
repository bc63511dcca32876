"""Reports as tables of text."""

from collections import Counter

import numpy as np

from ...audio.metrics import METRIC_TITLES, RATINGS, metric_names
from ...core.errors import some_of
from ...export.precision_report import OVERLOAD_FRAMES, PrecisionReport
from ...firmware_harness.cycles.share import Share
from ..loading.sampling import schedule_text
from .fit_report import loss_tables, trial_table
from .results import CycleBasis, Evaluation, FunctionReport, Report, Sampling, VariantReport
from .table import Table

WORST_LAYERS = 5
SPARKS, SPARKLINE_LENGTH = "▁▂▃▄▅▆▇█", 50


def _number(value: float | None, digits: int = 0) -> str:
    return "-" if value is None else f"{value:,.{digits}f}"


def _cycle_note(basis: CycleBasis) -> str:
    if basis.is_analytic:
        return (
            f"This DSP has no open simulator. Cycles and ms are analytic estimates (±{basis.error:.0%}, unchecked), "
            "with a vendor's dot product. RAM and flash are an RV32 build's."
        )
    return f"Cycles and ms are estimates (±{basis.error:.0%}), with {basis.placement}. The rest is counted."


def _figure(variant: VariantReport, path: str) -> float | None:
    owner, _, field = path.rpartition(".")
    return getattr(getattr(variant, owner) if owner else variant, field, None)


def cost_table(report: Report) -> Table:
    """Tabulate a frame's costs. A column for each width, so that it stays narrow enough for a terminal."""
    rows = [["verdict", *(each.verdict or "-" for each in report.variants)]]
    for label, field, digits in (
        ("MACs", "macs_per_frame", 0),
        ("instructions, worst", "instructions_per_frame", 0),
        ("instructions, mean", "mean_instructions_per_frame", 0),
        ("cycles (estimate)", "cycles_per_frame", 0),
        ("ms (estimate)", "estimated_ms_per_frame", 2),
        ("mW, mean (estimate)", "estimated_mw", 2),
        ("cycles, worst (measured on the board)", "board.cycles_per_frame", 0),
        ("ms, worst (measured on the board)", "board.ms_per_frame", 2),
        (f"late frames, of {report.variants[0].frames}", "dropped_frames", 0),
        ("ms, mean (measured here)", "measured_host_ms_per_frame", 4),
        ("RAM, bytes", "ram_bytes", 0),
        ("flash, bytes", "flash_bytes", 0),
        ("algorithmic latency, ms", "algorithmic_latency_ms", 1),
        ("the same, measured through the firmware", "measured_latency_ms", 1),
        ("end-to-end latency, ms", "end_to_end_latency_ms", 1),
        ("Ethos-U55 cycles (Vela's estimate)", "ethos_u55.cycles", 0),
        ("Ethos-U55 ms (Vela's estimate)", "ethos_u55.ms", 2),
        ("operators that Vela leaves to the CPU", "ethos_u55.cpu_operators", 0),
    ):
        values = [_figure(each, field) for each in report.variants]
        if any(value is not None for value in values):
            rows.append([label, *(_number(value, digits) for value in values)])
    notes = [_cycle_note(report.cycles)] if report.cycles else []
    if report.sample_rate:
        notes.append(f"The audio is at {report.sample_rate / 1000:g} kHz.")
    if (power := report.power) and report.variants[0].estimated_mw is not None:
        notes.append(
            f"Power is for {power.run_ma:.3g} mA while computing and {power.sleep_ma:.3g} mA asleep, "
            f"at {power.volts:g} V, with no audio interface or radio."
            + f" Source: {power.source}."
            * bool(power.source)
        )
    if gatings := [each.gating for each in report.variants if each.gating]:
        rows[1][0] = "MACs, worst"
        rows.insert(2, ["MACs, mean", *(_number(each.mean_macs_per_frame) for each in gatings)])
        rows.insert(1, ["open gates, mean", *(_number(float(np.mean(each.open_by_frame))) for each in gatings)])
        notes.append(
            f"Of {gatings[0].gates:,} gates, {gatings[0].gates - gatings[0].live:,} are fixed shut. The worst frame, "
            f"and so the verdict, has {gatings[0].most_open:,} open: no audio can open more."
        )
    if board := report.variants[0].board:
        notes.append(
            f"The board matched the golden vectors on {board.frames} frames a width. Its time decides the verdict."
        )
    if ethos := report.variants[0].ethos_u55:
        notes.append(f"Ethos-U55 figures are for the network's NPU operators alone: {ethos.basis}.")
    if budget := [
        f"{limit.label} {_number(limit.allowed, {'ms': 1, 'mW': 2}.get(limit.unit, 0))} {limit.unit}"
        for limit in report.variants[0].limits
    ]:
        notes.append(f"Budget: {', '.join(budget)}.")
    if len(report.variants) > 1 and report.image.flash_bytes is not None:
        flash, ram = report.image.flash_bytes, report.image.ram_bytes
        notes.append(f"One image with every width: {flash:,} bytes of flash, {ram:,} of RAM.")
    if report.build:
        notes.append(f"The firmware's build identifier is {report.build.id}.")
    return Table(
        f"Cost of {'one call' if report.sampling else 'a frame'} on {report.device}",
        ["", *(each.name for each in report.variants)],
        rows,
        notes,
    )


def sampling_table(sampling: Sampling) -> Table:
    """Tabulate what a block costs a model that cannot stream."""
    rows = [
        ["calls", _number(sampling.calls)],
        ["the network's MACs", _number(sampling.macs)],
        ["instructions", _number(sampling.instructions)],
        ["of them, outside the network", _number(sampling.loop_instructions)],
        ["cycles (estimate)", _number(sampling.cycles)],
        ["of them, outside the network", _number(sampling.loop_cycles)],
        ["ms (estimate)", _number(sampling.estimated_ms)],
        *([["mW (estimate)", _number(sampling.estimated_mw, 2)]] if sampling.estimated_mw else []),
        ["ms of new audio", _number(sampling.hop_ms)],
    ]
    notes = [
        "From PCM to PCM: the FFTs, the sampler, its noise, and each call at its own width. The verdict is for this."
    ]
    return Table(f"Cost of a block, at {schedule_text(sampling.schedule)}", ["", "in all"], rows, notes)


def spread_table(report: Report) -> Table:
    """Tabulate how the cost varies between frames. For a model whose cost depends on the audio."""
    points = {"least": 0, "median": 50, "90th percentile": 90, "99th percentile": 99, "most seen": 100}
    rows = [
        [label, *(_number(float(np.percentile(each.instructions_by_frame, point))) for each in report.variants)]
        for label, point in points.items()
    ]
    rows.append(["guaranteed worst", *(_number(each.instructions_per_frame) for each in report.variants)])
    notes = [f"{each.name} over time: {_sparkline(each.instructions_by_frame)}" for each in report.variants]
    title = f"Instructions over {report.variants[0].frames} frames of {report.audio}"
    return Table(title, ["", *(each.name for each in report.variants)], rows, notes)


def _sparkline(values: list[int]) -> str:
    peaks = np.array([part.max() for part in np.array_split(values, min(len(values), SPARKLINE_LENGTH))])
    return "".join(SPARKS[at] for at in np.interp(peaks, (min(values), max(values)), (0, len(SPARKS) - 1)).astype(int))


def quality_table(evaluation: Evaluation) -> Table:
    """Tabulate the scores."""
    metrics = [METRIC_TITLES[name] for name in evaluation.unprocessed]
    named = {"unprocessed": evaluation.unprocessed}
    named |= {
        f"{width} {'float' if kind == 'float' else 'firmware'}": quality
        for width, kinds in evaluation.variants.items()
        for kind, quality in kinds.items()
    }
    rows = [
        [name, *(_number(value, digits) for value, (_, digits) in zip(quality.values(), metrics, strict=True))]
        for name, quality in named.items()
    ]
    notes = [
        f"{METRIC_TITLES[metric][0]} could not score {len(clips)} of {evaluation.clips} clips: {some_of(clips)}"
        for metric, clips in evaluation.unscored.items()
    ]
    for width, clips in list(evaluation.furthest_from_float.items())[:1]:
        listed = ", ".join(f"{clip} {closeness:.1f} dB" for clip, closeness in clips.items())
        notes.append(f"Furthest from float at {width}, by SI-SDR against it: {listed or 'none'}.")
    if "pesq" not in metric_names():
        notes.append("For PESQ, install the pesq extra.")
    if "si_sdr" not in evaluation.unprocessed:
        notes.append("With no clean audio, the verdict on sound holds the firmware against float alone.")
        has_ratings = RATINGS[0] in evaluation.unprocessed
        notes.append(
            "DNSMOS can rate damaged speech highly, so listen too."
            if has_ratings
            else "For DNSMOS, install the dnsmos extra."
        )
    return Table(
        f"Quality on {evaluation.audio} ({evaluation.clips} clips)", ["", *(title for title, _ in metrics)], rows, notes
    )


def layer_table(title: str, shares: list[Share]) -> Table:
    """Tabulate what each layer or function costs."""
    columns = {
        "instr.": [share.instructions for share in shares],
        "cycles\n(est.)": [share.cycles for share in shares],
        "of them\nwaits": [share.wait_cycles for share in shares],
        "MACs": [share.macs for share in shares],
        "RAM": [share.output_bytes + share.scratch_bytes + share.state_bytes for share in shares],
        "flash": [share.constant_bytes for share in shares],
    }
    shown = {column: figures for column, figures in columns.items() if any(figures)}
    names = [f"{share.name[-24:]} ({'+'.join(share.ops)})" if share.ops else share.name for share in shares]
    rows = [[name, *(_number(each or None) for each in row)] for name, *row in zip(names, *shown.values(), strict=True)]
    notes = (
        ["RAM is a layer's outputs, scratch and delay line, and flash its constants, in bytes."]
        if "RAM" in shown
        else []
    )
    return Table(title, ["", *shown], rows, notes)


def precision_table(width: str, precision: PrecisionReport, most: int | None = None) -> Table:
    """Tabulate each layer's precision and error. With `most`, only that many of the worst layers."""
    rows = [
        [
            _shortened(layer.name),
            layer.op,
            layer.precision,
            _number(layer.distortion_db, 1),
            _number(layer.saturated_frames or None),
        ]
        for layer in precision.layers[:most]
    ]
    counts = Counter(
        layer.precision for layer in precision.layers if layer.op != "state" and not layer.op.startswith("to ")
    )
    saturated = [_shortened(layer.name) for layer in precision.layers if layer.saturated_frames]
    islands = [_shortened(layer.name) for layer in precision.float_islands if layer.op != "state"]
    verdict = "within" if precision.distortion_db <= precision.tolerance_db else "over"
    notes = [
        f"Layers: {', '.join(f'{count} {name}' for name, count in counts.most_common())}.",
        f"Distortion against float measured {precision.distortion_db:.1f} dB, {verdict} the tolerance of "
        f"{precision.tolerance_db:g} dB; the worst clip {precision.worst_clip_db:.1f} dB.",
        *(
            f"The output {name!r} is {each.mean_error:.2g} from float in the mean."
            for name, each in precision.outputs.items()
        ),
        "Each layer's share of it is an estimate.",
        f"Saturation is counted in {OVERLOAD_FRAMES} frames of clipping speech: {some_of(saturated) or 'none'}.",
        *([f"Float islands: {some_of(islands, 5 if most else len(islands))}."] if islands else []),
    ]
    columns = ["", "op", "precision", "error, dB\n(est.)", "saturated\nframes"]
    return Table(f"Error by layer of {width}, worst first", columns, rows, notes)


def _shortened(name: str) -> str:
    return name if len(name) <= 40 else f"...{name[-37:]}"


def layer_tables(report: Report) -> list[Table]:
    """Tabulate each width's errors and costs by layer."""
    errors = [
        precision_table(each.name, each.precision)
        for each in report.variants
        if each.precision and each.precision.layers
    ]
    return errors + [
        layer_table(f"Layers of {each.name}, in one frame", each.layers) for each in report.variants if each.layers
    ]


def wiring_tables(report: Report) -> list[Table]:
    """Tabulate the wiring of the ports. One for each stage of a user's own model."""
    return [
        Table(
            f"Ports of {each.model}",
            ["input", "output", "what it is"],
            [[each.audio_input, each.audio_output, "the audio"]] * bool(each.audio_output)
            + [[state.input, state.output, state.reason] for state in each.states]
            + [[name, "-", remark] for name, remark in each.remarks]
            + [["-", name, "not used"] for name in each.unused_outputs],
            [],
        )
        for each in report.wiring
    ]


def summary_tables(report: Report) -> list[Table]:
    """Choose the tables that a command prints."""
    widest = report.variants[0]
    return [
        *(
            [precision_table(widest.name, widest.precision, WORST_LAYERS)]
            if widest.precision and widest.precision.layers
            else []
        ),
        *([quality_table(report.evaluation)] if report.evaluation else []),
        *([spread_table(report)] if widest.gating and widest.instructions_by_frame else []),
        cost_table(report),
        *([sampling_table(report.sampling)] if report.sampling else []),
        *([trial_table(report.fitting), *loss_tables(report)] if report.fitting else []),
    ]


def function_table(report: FunctionReport) -> Table:
    """Tabulate one call's costs by function."""
    table = layer_table(f"One call of {report.function} on {report.device}", report.functions)
    time = f", about {report.estimated_ms:.3f} ms" if report.estimated_ms is not None else ""
    table.notes.extend(
        [
            f"In all: {report.instructions:,} instructions, about {report.cycles:,} cycles{time}.",
            _cycle_note(report.cycle_basis),
        ]
    )
    if not report.called_by_program:
        table.notes.append("The program did not get to this call, so it was made directly, with zeros for arguments.")
    return table
