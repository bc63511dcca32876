"""Lowers Einsum, as one product of matrices for each operand after the first."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from ...graph.building.arithmetic import matrix_product, pointwise, reduce
from ...graph.building.builder import Builder, Places
from .operator import OnnxOperator

UNNAMED = "0123456789"
"""For the axes that an ellipsis stands for."""


class _Term(NamedTuple):
    letters: str
    places: Places

    def grouped(self, *groups: str) -> Places:
        """With one axis for each group of letters."""
        ordered = np.einsum(
            self.places, [*map(self.letters.index, self.letters)], [*map(self.letters.index, "".join(groups))]
        )
        return ordered.reshape([math.prod(self.length(letter) for letter in group) for group in groups])

    def length(self, letter: str) -> int:
        return self.places.shape[self.letters.index(letter)]


def lower_einsum(op: OnnxOperator) -> Places:
    """Any equation, with ellipses, diagonals and broadcasting."""
    given, arrow, result = op.get("equation").decode().replace(" ", "").partition("->")
    terms, unnamed = list[_Term](), 0
    for at, letters in enumerate(given.split(",")):
        places = op.input(at)
        count = places.ndim - len(letters.replace("...", ""))
        letters, unnamed = letters.replace("...", UNNAMED[:count][::-1]), max(unnamed, count)
        # An axis of length 1 broadcasts, as if it were not there.
        long = "".join(letter for letter, length in zip(letters, places.shape, strict=True) if length > 1)
        terms.append(_Term(long, places.squeeze()))
    single = sorted(letter for letter, count in Counter(given).items() if count == 1 and letter.isalpha())
    result = (result if arrow else "..." + "".join(single)).replace("...", UNNAMED[:unnamed][::-1])
    term = terms[0]
    for at, other in enumerate(terms[1:], 2):
        term = _product(op.builder, term, other, result + "".join(each.letters for each in terms[at:]))
    term = _summed(op.builder, term, result)
    return term.grouped("".join(letter for letter in result if letter in term.letters))


def _summed(builder: Builder, term: _Term, needed: str) -> _Term:
    kept, rest = (
        "".join(dict.fromkeys(each for each in term.letters if (each in needed) == is_kept))
        for is_kept in (True, False)
    )
    places = term.grouped(*kept, rest)
    return _Term(kept, (reduce(builder, "sum", places, [-1]) if rest else places)[..., 0])


def _product(builder: Builder, left: _Term, right: _Term, needed: str) -> _Term:
    left, right = _summed(builder, left, needed + right.letters), _summed(builder, right, needed + left.letters)
    shared = [letter for letter in left.letters if letter in right.letters]
    batch, summed = ("".join(each for each in shared if (each in needed) == is_kept) for is_kept in (True, False))
    rows, columns = ("".join(each for each in term.letters if each not in shared) for term in (left, right))
    sides = left.grouped(batch, rows, summed), right.grouped(batch, summed, columns)
    product = matrix_product(builder, *sides) if summed else pointwise(builder, "mul", *sides)
    shape = [*map(left.length, batch + rows), *map(right.length, columns)]
    return _Term(batch + rows + columns, product.reshape(shape))
