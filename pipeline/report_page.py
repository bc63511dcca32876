"""`report.html`."""

from .page import render_page
from .report import Report
from .tables import layer_tables, summary_tables


def report_html(report: Report) -> str:
    sections = summary_tables(report) + layer_tables(report)
    return render_page(
        f"{report.model} on {report.device}", report.conclusion(), "bad" if report.fails else "good", sections
    )
