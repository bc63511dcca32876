"""Takes a torch module to ONNX through `torch.export`, and names each node after the user's layer."""

import ast
import logging
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from torch.overrides import TorchFunctionMode

from ...core.errors import InputError
from ..unsupported import refusal
from .transforms import Transforms

OPSET = 18
LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parent)
READINGS = ("__bool__", "__int__", "__index__", "__float__", "item", "tolist")
"""The ways in which Python code can look at a tensor's values."""
WRAPPER = "wrapped"


class _Readings(TorchFunctionMode):
    """Notes what Python reads from tensors, or with `known` answers from an earlier run's notes.

    `torch.export` has no values to give. So the example's branches are taken, and the proof shows if others matter.
    """

    def __init__(self, known: Iterator[Any] | None = None) -> None:
        super().__init__()
        self.seen, self._known = list[Any](), known

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") not in READINGS:
            return func(*args, **kwargs or {})
        self.seen.append(next(self._known) if self._known else func(*args))
        return self.seen[-1]


class _Decided(torch.nn.Module):
    def __init__(self, module: torch.nn.Module, example: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.wrapped = module
        with _Readings() as readings, Transforms(spells_out=True):
            module(*example)
        self._readings = readings.seen

    def forward(self, *inputs: torch.Tensor) -> Any:
        with _Readings(iter(self._readings)), Transforms(spells_out=True):
            return self.wrapped(*inputs)


def to_onnx(
    module: torch.nn.Module, example: Sequence[torch.Tensor], inputs: Sequence[str], outputs: Sequence[str], origin: str
) -> onnx.ModelProto:
    """Export `module` at the shapes of `example`, with those names for its ports.

    A wrapper holds the user's module as `WRAPPER`, which names leave out.
    """
    # It would list the operators of packages that are not installed.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    # Two inputs that were one tensor would be exported as one.
    example = tuple(each.clone() for each in example)
    program = torch.export.export(_Decided(module, example).eval(), example)
    # The reader folds constants itself, and the optimiser would fuse layers under names of its own.
    options: Any = {"opset_version": OPSET, "optimize": False, "verbose": False}
    try:
        exported: Any = torch.onnx.export(program, input_names=inputs, output_names=outputs, **options)
    except torch.onnx.OnnxExporterError as error:
        if problems := _without_onnx_form(program):
            raise refusal(origin, "convert", problems) from error
        raise InputError(f"cannot export {origin}: {str(error.__cause__ or error).strip()[:300]}") from error
    return _named_after_layers(exported.model_proto)


def _without_onnx_form(program: torch.export.ExportedProgram) -> list[str]:
    """The exporter names only the first operator that it lacks, so each kind is tried alone."""
    problems, verdicts = list[str](), dict[Any, bool]()
    for node in (each for each in program.graph.nodes if isinstance(each.target, torch._ops.OpOverload)):
        operands = [each.meta["val"] for each in node.all_input_nodes]
        if not all(isinstance(each, torch.Tensor) for each in operands):
            continue
        if (kind := (node.target, *(each.dtype for each in operands))) not in verdicts:
            verdicts[kind] = _can_export(node, [torch.ones(each.shape, dtype=each.dtype) for each in operands])
        if not verdicts[kind]:
            problems.append(
                f"{node.target.__name__.partition('.')[0]} at {_source_line(node.stack_trace or '')}: not supported"
            )
    return problems


def _can_export(node: torch.fx.Node, operands: list[torch.Tensor]) -> bool:
    graph = torch.fx.Graph()
    inputs = {each: graph.placeholder(each.name) for each in node.all_input_nodes}
    graph.output(graph.node_copy(node, inputs.__getitem__))
    try:
        torch.onnx.export(
            torch.fx.GraphModule({}, graph), tuple(operands), opset_version=OPSET, optimize=False, verbose=False
        )
    except torch.onnx.OnnxExporterError:
        return False
    return True


def _source_line(stack: str) -> str:
    """The innermost place that is in the user's code, without its folder."""
    places = [(Path(file), line) for file, line in re.findall(r'File "(.+?)", line (\d+)', stack)]
    own = [f"{file.name}:{line}" for file, line in places if not any(map(file.is_relative_to, LIBRARIES))]
    return own[-1] if own else ""


def _named_after_layers(model: onnx.ModelProto) -> onnx.ModelProto:
    """A layer has the name of the module that owns its weights, or else of the one that calls it, with the op's."""
    owners = {each.name: users_name(each.name).rpartition(".")[0] for each in model.graph.initializer}
    streams, names, counts = {port.name for port in model.graph.input}, dict[str, str](), Counter[str]()
    for call in _by_call(model.graph.node):
        for node in call:
            if streams.isdisjoint(node.input):
                owners |= dict.fromkeys(node.output, _first_owner(owners, node.input))
            else:
                streams.update(node.output)
        if computing := [node for node in call if not streams.isdisjoint(node.input)]:
            *_, caller, op = ["", *ast.literal_eval(_note(computing[0], "name_scopes") or "['']")]
            owner = _first_owner(owners, [name for node in computing for name in node.input])
            counts[name := owner or f"{users_name(caller)}.{re.sub(r'_\d+$', '', op)}".lstrip(".")] += 1
            names |= {node.name: name + (f"_{counts[name]}" if counts[name] > 1 else "") for node in computing}
    for node in model.graph.node:
        node.name = names.get(node.name, "")
        node.doc_string = _source_line(_note(node, "stack_trace"))
        # They hold the paths of the user's files, which would make the cache's key differ between checkouts.
        node.ClearField("metadata_props")
    return model


def _first_owner(owners: Mapping[str, str], values: Sequence[str]) -> str:
    return next(filter(None, map(owners.get, values)), "")


def _by_call(nodes: Sequence[onnx.NodeProto]) -> list[list[onnx.NodeProto]]:
    """Group the nodes that one torch call became."""
    calls: list[list[onnx.NodeProto]] = []
    for node in nodes:
        if not calls or _note(node, "fx_node") not in ("", _note(calls[-1][0], "fx_node")):
            calls.append([])
        calls[-1].append(node)
    return calls


def _note(node: onnx.NodeProto, key: str) -> str:
    return next((each.value for each in node.metadata_props if each.key == f"pkg.torch.onnx.{key}"), "")


def users_name(path: str) -> str:
    """Leave Stapes's wrappers out of a module's or a parameter's path."""
    return ".".join(part for part in path.split(".") if part != WRAPPER)
