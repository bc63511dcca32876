"""Spells torch's functions of complex tensors by their real and imaginary parts, since the exporter lacks many."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

LINEAR = {
    *("unbind", "split", "chunk", "narrow", "unfold", "roll", "flip", "repeat", "repeat_interleave", "index_select"),
    *("__getitem__", "unsqueeze", "squeeze", "reshape", "flatten", "unflatten", "expand", "permute", "movedim"),
    *("pad", "cat", "concat", "stack", "sum", "mean", "cumsum", "where", "zeros_like", "diagonal"),
}
"""Each treats both parts alike."""
PRODUCTS = {"einsum", "matmul", "__matmul__", "bmm"}


def _is_complex(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_complex()


def _as_tensor(value: Any) -> Any:
    return torch.complex(torch.tensor([value.real]), torch.tensor([value.imag])) if type(value) is complex else value


def by_parts(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a torch function. Complex operands go through it as real ones, where this knows how."""
    args = tuple(map(_as_tensor, args))
    name, operands = getattr(function, "__name__", ""), [each for each in tree_leaves(args) if _is_complex(each)]

    def on(*parts: int) -> Any:
        """Call it on one part of each complex operand, in their order."""
        choices = iter(parts)

        def part_of(value: Any) -> Any:
            if _is_complex(value):
                return torch.view_as_real(value)[..., next(choices)]
            is_real_operand = isinstance(value, torch.Tensor) and value.is_floating_point()
            return torch.zeros_like(value) if is_real_operand and parts[0] and name in LINEAR else value

        return function(*tree_map(part_of, args), **kwargs)

    is_filled = name == "pad" and any([kwargs.get("value"), *args[3:]])
    has_number = name == "where" and not all(isinstance(each, torch.Tensor) or not each for each in args)
    if operands and name in LINEAR and not is_filled and not has_number:
        return tree_map(torch.complex, on(*[0] * len(operands)), on(*[1] * len(operands)))
    if len(operands) == 2 and name in PRODUCTS:
        return torch.complex(on(0, 0) - on(1, 1), on(0, 1) + on(1, 0))
    if operands and name in ("conj", "conj_physical"):
        return torch.complex(operands[0].real, -operands[0].imag)
    if operands and name == "exp":
        return torch.polar(operands[0].real.exp(), operands[0].imag)
    if name == "__setitem__" and _is_complex(args[0]):
        target, index, value = args
        parts = torch.view_as_real(value) if _is_complex(value) else torch.as_tensor(value)[..., None] * torch.eye(2)[0]
        return torch.view_as_real(target).__setitem__((*index, slice(None)) if type(index) is tuple else index, parts)
    return function(*args, **kwargs)
