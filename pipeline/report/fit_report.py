"""The tables and the plot of what `fit` tried and changed."""

from collections.abc import Iterator

from ...audio.metrics import METRIC_TITLES
from .fit_results import Fitting, LayerForm
from .results import Report
from .table import Table


def trial_table(fitting: Fitting) -> Table:
    """Tabulate the forms that were tried."""
    rows = [
        [
            each.means + " (written)" * (at == fitting.chosen),
            *(f"{value:,}" for value in (each.cycles, each.flash_bytes, each.ram_bytes, each.placed_bytes)),
            "-" if each.distortion_db is None else f"{each.distortion_db:.1f}",
            each.verdict or "not built",
        ]
        for at, each in enumerate(fitting.trials)
    ]
    where = f"a part of {fitting.judged_on} that was not trained on" if fitting.judged_on else "the calibration data"
    notes = [
        f"Distortion is against the original in float, on {where}. The limit is {fitting.most_distortion_db:g} dB."
    ]
    if any(each.verdict is None for each in fitting.trials):
        notes.append("A form that was not built ran in float, and its bytes are estimates.")
    columns = ["form", "cycles (estimate)", "flash, bytes", "RAM, bytes", "of it, weights", "distortion, dB", "costs"]
    return Table("What was tried", columns, rows, notes)


def loss_tables(report: Report) -> Iterator[Table]:
    """Set each width's firmware beside the original, if its weights were changed."""
    if report.fitting and report.evaluation and (original := report.fitting.original):
        rows = []
        for metric, before in original.items():
            title, digits = METRIC_TITLES[metric]
            afters = [each["int8"][metric] for each in report.evaluation.variants.values()]
            if before is not None and None not in afters:
                cells = (f"{after:.{digits}f} ({after - before:+.{digits}f})" for after in afters if after is not None)
                rows.append([title, f"{before:.{digits}f}", *cells])
        columns = ["", "original, float", *(f"{name}, firmware" for name in report.evaluation.variants)]
        yield Table("Sound against the original", columns, rows, ["In the other tables, float is the fitted model's."])


def change_table(fitting: Fitting) -> Table:
    """Tabulate what became of each layer."""

    def cell(before: LayerForm, after: LayerForm, field: str) -> str:
        return " to ".join(dict.fromkeys(str(getattr(each, field)) for each in (before, after)))

    rows = [
        [each.name, *(cell(each.before, each.after, field) for field in LayerForm.model_fields)]
        for each in fitting.layers
    ]
    is_retrained = fitting.trials[fitting.chosen].means == "distillation"
    notes = ["All learnt weights were trained further." if is_retrained else "No weight was trained."]
    return Table(
        "What changed in each layer", ["layer", "inputs", "outputs", "bits a weight", "activations"], rows, notes
    )
