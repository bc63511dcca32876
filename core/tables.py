"""CSV as spreadsheets save it, and as they can safely open it."""

import csv
from pathlib import Path

from .errors import InputError, some_of
from .formats import read_text


def read_table(path: Path, key: str) -> dict[str, dict[str, str]]:
    """Rows by their `key` column. Headings and keys are in lower case, and every cell is trimmed."""
    lines = [line for line in read_text(path).splitlines() if line.strip(" ,;\t") and not line.startswith("sep=")]
    delimiter = max(",;\t", key="".join(lines[:1]).count)
    try:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        headings, *rows = [[cell.strip() for cell in row] for row in reader] or [[]]
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}") from error
    headings = [each.casefold() for each in headings]
    if key not in headings:
        raise InputError(f"{path} needs a column headed '{key}'; it has {some_of(headings) or 'none'}")
    table: dict[str, dict[str, str]] = {}
    for cells in rows:
        row = dict.fromkeys(headings, "") | dict(zip(headings, cells, strict=False))
        if any(cells[len(headings) :]):
            raise InputError(f"{path}: the row of {key} '{row[key]}' has more cells than there are headings")
        if table.setdefault(row[key].casefold(), row) != row:
            raise InputError(f"{path} has two different rows for the {key} '{row[key]}'")
    return table


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
