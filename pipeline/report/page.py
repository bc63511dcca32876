"""One self-contained HTML page of tables, plots and audio."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import jinja2
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from .names import encodable
from .table import Table

DOTS_PER_INCH = 110
LAYOUT = "constrained"


class Picture(NamedTuple):
    """A plot, with its caption and any sounds."""

    title: str
    png: bytes
    caption: str = ""
    sounds: Sequence[tuple[str, bytes]] = ()
    """WAV files, with their labels."""

    @classmethod
    def of(cls, title: str, figure: Figure, caption: str = "", sounds: Sequence[tuple[str, bytes]] = ()) -> Picture:
        buffer = io.BytesIO()
        # `savefig` would draw it twice.
        FigureCanvasAgg(figure).print_png(buffer, metadata={"Software": None})
        return cls(title, buffer.getvalue(), caption, sounds)


def new_figure(height: float) -> Figure:
    """Make a figure as wide as the page, `height` inches high."""
    return Figure((8.8, height), DOTS_PER_INCH, layout=LAYOUT)


def plain(text: str) -> str:
    """Give a user's name, which matplotlib must not read as mathematics."""
    return encodable(text).replace("$", r"\$")


def render_page(
    title: str, summary: Sequence[str], mood: Literal["good", "bad", "neutral"], sections: Sequence[Table | Picture]
) -> str:
    """Write the page's HTML."""
    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    page = environment.get_template("page.html.j2").render(title=title, summary=summary, mood=mood, sections=sections)
    return encodable(page)
