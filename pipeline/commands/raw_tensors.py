"""Sends raw tensors through the network's firmware, with every state as a port."""

import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...codegen.library import generate_library
from ...core.atomic import remove_leftover_drafts, replacing
from ...core.errors import InputError, unknown_name
from ...core.progress import NOTICES, Progress, silent
from ...core.seals import BLANK_SEAL, check_replaceable, seal
from ...export.variant import Variant
from ...firmware_harness.building.image import build_image
from ...firmware_harness.runners.emulation import emulate
from ...firmware_harness.runners.host import HostFirmware, HostStream, host_instruction_set
from ...graph.ir import Graph, State, Tensor
from ...graph.pairing import fed_back
from ..loading.load import load
from ..loading.quantize import quantized
from ..loading.telling import Arrays, check_frames, read_arrays, told_by
from ..measure.measuring import check_against_host, ready_device
from ..settings import Settings


def run(settings: Settings, inputs: Arrays, progress: Progress = silent) -> dict[str, np.ndarray]:
    """Send raw tensors through the firmware.

    Each array has frames on an added first axis. A state input that is left out is fed back from its output.
    """
    core = ready_device(settings).processor
    # Raw tensors meet the ports that the model's author made, unless flags give it a front end.
    is_bare = not settings.states_front_end and (settings.calib is None or settings.calibrates_on_arrays)
    model = quantized(load(settings, progress, inputs if is_bare else None), progress)
    variant = model.quantized[0].variant
    ports, told = (
        _Ports(variant, is_float=variant.front_end is None and variant.precision is not None),
        told_by(settings, inputs),
    )
    graph, names = variant.graph, {port.name for port in variant.graph.inputs}
    codes = ports.input_codes({name: each for name, each in inputs.items() if name in names or name not in told.held})
    frames = len(next(iter(codes.values())))
    values = {
        each.name: each.value for each in (*(variant.front_end.controls if variant.front_end else ()), *told.controls)
    }
    codes = {port: port.stored(np.full((frames, port.size), values[port.name])) for port in graph.named(values)} | codes
    pairing = fed_back(graph, {port.name for port in codes}, settings.states, str(settings.model))
    for wire in pairing.wires:
        NOTICES.info(wire.line())
    feedback = [state for state in pairing.paired().states if state.input in graph.inputs and state.input not in codes]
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
        tensor.name: ports.from_codes(tensor, outputs[:, columns].copy().view(tensor.dtype)).reshape(
            frames, *tensor.shape
        )
        for tensor, columns in _columns(graph.outputs).items()
    }


def run_files(settings: Settings, inputs: Path, outputs: Path, progress: Progress = silent) -> None:
    """Send the tensors of one `.npz` file through the firmware, and write the outputs to another."""
    if outputs.resolve() == inputs.resolve():
        raise InputError(f"the output would overwrite the input {inputs}")
    check_replaceable(outputs)
    remove_leftover_drafts([outputs])
    results = run(settings, read_arrays(inputs), progress)
    # np.savez takes names as keywords, so it cannot store a tensor called `file`.
    with replacing(outputs) as draft:
        with zipfile.ZipFile(draft, "w") as archive:
            archive.comment = BLANK_SEAL.encode()
            for name, values in results.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, values)
        seal(draft)


def _columns(tensors: list[Tensor]) -> dict[Tensor, slice]:
    ends = np.cumsum([tensor.nbytes for tensor in tensors]).tolist()
    return {tensor: slice(end - tensor.nbytes, end) for tensor, end in zip(tensors, ends, strict=True)}


class _Ports:
    """Turns what the caller gives into what the C takes, and back. Where the model `is_float`, its states are too."""

    def __init__(self, variant: Variant, is_float: bool) -> None:
        self._graph = graph = variant.graph
        self._types = {port.name: "float32" if is_float else port.dtype for port in graph.inputs + graph.outputs}
        self._types |= variant.port_types
        self._starts = {
            end: np.array(variant.starts.get(state.input.name, 0), np.float32)
            for state in graph.states
            for end in state
        }

    def input_codes(self, inputs: Arrays) -> dict[Tensor, np.ndarray]:
        """(frames, values), for each input that was given."""
        tensors, codes = {tensor.name: tensor for tensor in self._graph.inputs}, {}
        for name, values in inputs.items():
            if name not in tensors:
                raise unknown_name("input", name, tensors)
            check_frames(replace(tensors[name], dtype=self._types[name]), values)
            codes[tensors[name]] = self._to_codes(tensors[name], values.reshape(len(values), -1))
        if len({len(values) for values in codes.values()}) != 1:
            raise InputError(
                f"give the same number of frames for each input; the inputs are {', '.join(map(repr, tensors))}"
            )
        return codes

    def from_codes(self, tensor: Tensor, codes: np.ndarray) -> np.ndarray:
        if self._types[tensor.name] == "float32":
            return tensor.real(codes) + self._starts.get(tensor, 0)
        return (codes.astype(np.int16) + 128).astype(np.uint8) if self._types[tensor.name] == "uint8" else codes

    def _to_codes(self, tensor: Tensor, values: np.ndarray) -> np.ndarray:
        if (port_type := self._types[tensor.name]) == "float32":
            return tensor.stored(values - self._starts.get(tensor, 0))
        limits, offset = np.iinfo(port_type), 128 * (port_type == "uint8")
        if values.dtype.kind not in "iu" or values.min() < limits.min or values.max() > limits.max:
            meaning = f"real = {tensor.quant.scale:.6g} * (code {-tensor.zero - offset:+d})"
            raise InputError(f"{tensor.name!r} must hold {port_type} codes, where {meaning}")
        return (values.astype(np.int64) - offset).astype(tensor.dtype)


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
