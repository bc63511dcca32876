"""Sends raw tensors through the network's firmware, with every state as a port."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path

import numpy as np

from ..codegen.library import generate_library
from ..core.atomic import replacing
from ..core.errors import InputError, unknown_name
from ..core.progress import Progress, silent
from ..export.variant import Variant
from ..firmware_harness.emulation import emulate
from ..firmware_harness.host import HostFirmware, HostStream, host_instruction_set
from ..firmware_harness.image import build_image
from ..graph.ir import Graph, State, Tensor
from .measuring import check_against_host, ready_device
from .model import Model
from .settings import Settings

Arrays = Mapping[str, np.ndarray]
SIGNATURE = b"Written by Stapes"


def run(settings: Settings, inputs: Arrays, progress: Progress = silent) -> dict[str, np.ndarray]:
    """Each array has frames on an added first axis. A state input that is left out is fed back from its output."""
    core, variant = ready_device(settings).processor, Model(settings, progress).int8s[0].variant
    graph, codes = variant.graph, _input_codes(variant, inputs)
    frames = len(next(iter(codes.values())))
    feedback = _feedback(graph, [tensor for tensor in graph.inputs if tensor not in codes])
    given = (codes.get(each, np.full((frames, each.size), each.zero, each.dtype)) for each in graph.inputs)
    packed = np.hstack([np.ascontiguousarray(values).view(np.int8) for values in given])

    graphs = {variant.name: graph.with_states_as_ports()}
    outputs = None
    if feedback or core.runner == "host":
        # The host works out the fed-back inputs, so that an emulator can take all frames in one go.
        stream = HostFirmware(generate_library(graphs, None, host_instruction_set())).stream()
        outputs = _run_with_feedback(stream, graph, packed, feedback)
    if outputs is None or core.runner != "host":
        image, on_host = build_image(generate_library(graphs, None, core.instruction_set), core), outputs
        outputs = emulate(image, 0, packed).outputs
        if on_host is not None:
            check_against_host(outputs, on_host, core)
    return {
        tensor.name: _from_codes(tensor, variant.port_types, outputs[:, columns].copy().view(tensor.dtype)).reshape(
            frames, *tensor.shape
        )
        for tensor, columns in _columns(graph.outputs).items()
    }


def run_files(settings: Settings, inputs: Path, outputs: Path, progress: Progress = silent) -> None:
    if outputs.resolve() == inputs.resolve():
        raise InputError(f"the output would overwrite the input {inputs}")
    if outputs.exists() and outputs.stat().st_size and not outputs.read_bytes().endswith(SIGNATURE):
        raise InputError(f"{outputs} was not written by Stapes; move it, or name another output")
    try:
        with np.load(inputs) as stored:
            arrays = dict(stored)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{inputs} is not an .npz file of plain arrays") from error
    results = run(settings, arrays, progress)
    # np.savez takes names as keywords, so it cannot store a tensor called `file`.
    with replacing(outputs) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.comment = SIGNATURE
        for name, values in results.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values)


def _columns(tensors: list[Tensor]) -> dict[Tensor, slice]:
    ends = np.cumsum([tensor.nbytes for tensor in tensors]).tolist()
    return {tensor: slice(end - tensor.nbytes, end) for tensor, end in zip(tensors, ends, strict=True)}


def _to_codes(tensor: Tensor, port_types: dict[str, str], values: np.ndarray) -> np.ndarray:
    port_type = port_types.get(tensor.name, tensor.dtype)
    if port_type == "float32":
        if values.dtype.kind not in "fiu" or not np.isfinite(values).all():
            raise InputError(f"{tensor.name!r} must hold finite real numbers")
        return tensor.stored(values)
    limits, offset = np.iinfo(port_type), 128 * (port_type == "uint8")
    if values.dtype.kind not in "iu" or values.min() < limits.min or values.max() > limits.max:
        meaning = f"real = {tensor.quant.scale:.6g} * (code {-tensor.zero - offset:+d})"
        raise InputError(f"{tensor.name!r} must hold {port_type} codes, where {meaning}")
    return (values.astype(np.int16) - offset).astype(tensor.dtype)


def _from_codes(tensor: Tensor, port_types: dict[str, str], codes: np.ndarray) -> np.ndarray:
    port_type = port_types.get(tensor.name, tensor.dtype)
    if port_type == "float32":
        return tensor.real(codes)
    return (codes.astype(np.int16) + 128).astype(np.uint8) if port_type == "uint8" else codes


def _input_codes(variant: Variant, inputs: Arrays) -> dict[Tensor, np.ndarray]:
    """(frames, values) in the type that the C takes, for each input that was given."""
    tensors, codes = {tensor.name: tensor for tensor in variant.graph.inputs}, {}
    for name, values in inputs.items():
        if name not in tensors:
            raise unknown_name("input", name, tensors)
        tensor = tensors[name]
        if values.shape[1:] != tensor.shape or not values.ndim or not values.size:
            raise InputError(
                f"{name!r} has the shape {list(values.shape)}, but needs [frames, {', '.join(map(str, tensor.shape))}]"
            )
        codes[tensor] = _to_codes(tensor, variant.port_types, values).reshape(len(values), -1)
    if len({len(values) for values in codes.values()}) != 1:
        raise InputError(
            f"give the same number of frames for each input; the inputs are {', '.join(map(repr, tensors))}"
        )
    return codes


def _feedback(graph: Graph, left_out: list[Tensor]) -> list[State]:
    """The output for each left-out input: the model's own pairs, or else equal numbers of one shape, in name order."""
    pairs = [state for state in graph.states if state.input in left_out]
    likenesses: list[Callable[[Tensor], Hashable]] = [
        lambda t: (t.shape, t.quantization and t.quant.scale, t.zero),
        lambda t: t.shape,
    ]
    for likeness in [] if any(state.input in graph.inputs for state in graph.states) else likenesses:
        groups: defaultdict[Hashable, tuple[list[Tensor], list[Tensor]]] = defaultdict(lambda: ([], []))
        for side, tensors in enumerate((left_out, graph.outputs)):
            for tensor in sorted(set(tensors) - {pair[side] for pair in pairs}, key=_natural_order):
                groups[likeness(tensor)][side].append(tensor)
        pairs += [
            State(*pair)
            for sources, results in groups.values()
            if len(sources) == len(results)
            for pair in zip(sources, results, strict=True)
        ]
    if missing := [tensor.name for tensor in left_out if tensor not in {pair.input for pair in pairs}]:
        raise InputError(
            f"no array for {', '.join(map(repr, missing))}, and no one output of the same shape to feed back"
        )
    return pairs


def _natural_order(tensor: Tensor) -> list[str]:
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", tensor.name)]


def _run_with_feedback(stream: HostStream, graph: Graph, packed: np.ndarray, feedback: list[State]) -> np.ndarray:
    """Fills in the fed-back columns of `packed` as it goes."""
    if not feedback:
        return stream.run(packed)
    sources, results, outputs = _columns(graph.inputs), _columns(graph.outputs), []
    for frame in packed:
        for source, result in feedback if outputs else []:
            last = result.real(outputs[-1][results[result]].view(result.dtype))
            frame[sources[source]] = source.stored(last).view(np.int8)
        outputs.append(stream.run(frame)[0])
    return np.array(outputs)
