"""Builds and runs the C that an output folder really holds, which may be damaged, edited or from another release."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
from pydantic import BaseModel

from ...codegen.library import Library
from ...core.cache import cached_folder, source_digest
from ...core.errors import InputError, ToolError, some_of
from ...firmware_harness.building.image import Image, build_image
from ...firmware_harness.building.toolchain import compiler_version
from ...firmware_harness.cycles.profiling import frame_cycles
from ...firmware_harness.package.prebuilt import ARCHIVE_SUFFIX
from ...firmware_harness.runners.blocks import HostParts, Request, emulate_parts, packed, whole_hop
from ...firmware_harness.runners.emulation import emulate
from ...firmware_harness.runners.host import HostFirmware, host_instruction_set
from ...firmware_harness.targets.budget import memory_limits
from ...firmware_harness.targets.devices import Device
from ..commands.folder import FIRMWARE, read_manifest, was_changed
from ..commands.stages import firmware_files
from ..loading.model import Model
from ..loading.placing import spare_ram
from ..loading.product import require_own_rate
from ..loading.sampling import SCHEDULE_FILE, read_schedule
from ..report.results import ImageReport, Report
from .block_costs import STAGES, host_replies, one_step, total_blocks
from .measuring import WORST_CASE_FRAMES, can_trace, judge_time
from .stimulus import stimulus

OTHER_GAINS = (0, 1 / 32, 16)
OTHER_FRAMES = 4


class Costs(BaseModel):
    """Of an image with every width."""

    instructions: dict[str, int]
    ram_bytes: int
    code_bytes: int
    constant_bytes: int
    cycles: dict[str, int] = {}
    """Only where constants lie in RAM, since instructions do not show which."""
    loop_instructions: int = 0
    """Outside the network, in a block of one step."""


class Shipped(BaseModel):
    """With no faults on an emulated core, it has its `costs`, and those of the C that Stapes would generate now."""

    faults: list[str] = []
    costs: Costs | None = None
    generated_costs: Costs | None = None


def run_shipped(model: Model, device: Device) -> Shipped | None:
    """Build and run an output folder's own C.

    `model` is an output folder with all its widths. None if it was written without firmware.
    """
    folder = Path(str(model.source))
    manifest = read_manifest(folder)
    listed = [name for name in manifest.files if name.startswith(FIRMWARE)] if manifest else []
    if not manifest or not listed:
        return None
    require_own_rate(folder, model.front_end, model.product_rate)
    if model.blocks:
        model = replace(model, schedule=read_schedule(folder, [each.variant.width for each in model.quantized]))
    texts = [name for name in listed if not name.endswith(ARCHIVE_SUFFIX)]
    if missing := [name for name in texts if not (folder / name).is_file()]:
        return Shipped(faults=[f"{folder} has lost {some_of(missing)}"])
    # Many repositories ignore static libraries, and a build that needs a missing one stops by itself.
    prebuilt = [name for name in listed if name not in texts and (folder / name).is_file()]
    if changed := [name for name in prebuilt if was_changed(manifest, folder, name)]:
        return Shipped(faults=[f"{name} is not the library that Stapes built" for name in changed])
    files = {name.removeprefix(FIRMWARE): (folder / name).read_text("utf-8", "replace") for name in texts}

    def fill(draft: Path) -> None:
        (draft / "shipped.json").write_text(_examined(model, device, files).model_dump_json(), "utf-8")

    key = [source_digest("audio", "graph", "export", "codegen", "firmware_harness", "pipeline"), compiler_version()]
    key += [
        device.model_dump_json(),
        repr((files, model.probes, model.weights_in_ram, model.schedule)),
        *(each.path.read_bytes() for each in model.quantized),
    ]
    key.append(stimulus(model, 0).tobytes())
    return Shipped.model_validate_json((cached_folder("shipped", key, fill) / "shipped.json").read_bytes())


def charge_shipped(report: Report, shipped: Shipped, model: Model, device: Device) -> None:
    """Charge the costs of the folder's own C.

    In place: the report of the generated C becomes that of the folder's.
    """
    if (own := shipped.costs) is None or (generated := shipped.generated_costs) is None:
        return
    more_ram, more_code = own.ram_bytes - generated.ram_bytes, own.code_bytes - generated.code_bytes
    more_constants = own.constant_bytes - generated.constant_bytes
    limits = memory_limits(device, own.ram_bytes, own.code_bytes, own.constant_bytes)
    report.image = ImageReport(ram_bytes=own.ram_bytes, flash_bytes=own.code_bytes + own.constant_bytes, limits=limits)
    for each in report.variants if own != generated else ():
        assert each.memory_map and each.flash_bytes and each.cycles_per_frame
        growth = own.instructions[each.name] / generated.instructions[each.name]
        each.instructions_per_frame = each.instructions_per_frame and round(growth * each.instructions_per_frame)
        mean = each.mean_instructions_per_frame
        each.mean_instructions_per_frame = mean and round(growth * mean)
        if each.name in own.cycles:
            growth = own.cycles[each.name] / generated.cycles[each.name]
        each.cycles_per_frame = round(growth * each.cycles_per_frame)
        each.ram_bytes += more_ram
        each.flash_bytes += more_code + more_constants
        code_bytes = each.memory_map.flash["code"] + more_code
        others = [limit for limit in each.limits if limit.name not in ("ram", "flash")]
        each.limits = memory_limits(device, each.ram_bytes, code_bytes, each.flash_bytes - code_bytes) + others
        judge_time(each, device)
    if model.blocks:
        growth = own.loop_instructions / generated.loop_instructions or 1
        for each in report.block_loop:
            each.instructions, each.cycles = round(growth * each.instructions), round(growth * each.cycles)
        total_blocks(report, model, device)


def _examined(model: Model, device: Device, files: Mapping[str, str]) -> Shipped:
    name = next((path.removesuffix("_network.c") for path in files if path.endswith("_network.c")), None)
    core = device.processor
    instruction_set = host_instruction_set() if core.runner == "host" else core.instruction_set
    generated = model.library(instruction_set, name=name or "stapes", spare=spare_ram(device, model.weights_in_ram))
    whole = firmware_files(model, generated, core)
    if cut := [path for path, text in files.items() if path in whole and _is_cut(text, whole[path])]:
        return Shipped(faults=[f"{FIRMWARE}{path} is cut short" for path in cut])
    sources = {path: text for path, text in files.items() if PurePosixPath(path).match("*.[ch]") and "/" not in path}
    # An earlier release's C for blocks is the network alone.
    own = replace(generated, files=sources, sampler=generated.sampler if f"{generated.name}.h" in sources else None)
    try:
        if core.runner == "host":
            firmware = HostFirmware(own)
            outputs = [firmware.stream(index).run(_inputs(model, index)) for index in range(len(model.quantized))]
            replies = list(map(HostParts(firmware).answer, _block_requests(model))) if own.sampler else []
            return Shipped(faults=list(_differences(model, outputs, replies)))
        image = build_image(own, core)
        for function in _declared_functions(generated, sources):
            image.program.function(function)
        costs, outputs, replies = _run(model, image)
    except (ToolError, InputError) as error:
        return Shipped(faults=[f"the C in {FIRMWARE} does not build and run: {error}"])
    if faults := list(_differences(model, outputs, replies)):
        return Shipped(faults=faults)
    if own.files == generated.files:
        return Shipped(costs=costs, generated_costs=costs)
    fresh = build_image(generated, core)
    generated_costs = _run(model, fresh)[0]
    if image.copied_bytes or fresh.copied_bytes:
        costs.cycles, generated_costs.cycles = (_cycles(model, each, device) for each in (image, fresh))
    return Shipped(costs=costs, generated_costs=generated_costs)


def _cycles(model: Model, image: Image, device: Device) -> dict[str, int]:
    return {
        stored.variant.name: frame_cycles(image, index, stimulus(model, index), device)
        for index, stored in enumerate(model.quantized)
        if can_trace(model, index)
    }


def _is_cut(text: str, whole: str) -> bool:
    return whole.startswith(text.rstrip()) and text.rstrip() != whole.rstrip()


def _declared_functions(library: Library, sources: Mapping[str, str]) -> list[str]:
    headers = (
        library.files.get(name, "") for name in sources.keys() & {f"{library.name}.h", f"{library.name}_network.h"}
    )
    return re.findall(rf"\b({library.name}_\w+)\(.*\);", "".join(headers))


def _inputs(model: Model, index: int) -> np.ndarray:
    """What the width is measured on, and then for a frame loop some of that in silence, quiet and clipped."""
    usual = stimulus(model, index)
    if model.quantized[index].variant.frame_loop is None:
        return usual
    others = [(usual[-OTHER_FRAMES:] * float(gain)).clip(-32768, 32767).astype(usual.dtype) for gain in OTHER_GAINS]
    return np.vstack([usual, *others])


def _block_requests(model: Model) -> list[Request]:
    """A block in parts, and then another in one call."""
    requests = one_step(model)
    return [*requests, whole_hop(np.frombuffer(requests[1].given, np.int16))]


def _run(model: Model, image: Image) -> tuple[Costs, list[np.ndarray], list[bytes]]:
    outputs, instructions, ram_bytes = [], {}, 0
    for index, stored in enumerate(model.quantized):
        inputs = _inputs(model, index)
        runs = emulate(image, index, inputs), emulate(image, index, inputs[:WORST_CASE_FRAMES], is_worst_case=True)
        outputs.append(runs[0].outputs)
        instructions[stored.variant.name] = max(int(run.instructions.max()) for run in runs)
        ram_bytes = max(ram_bytes, *(run.ram_bytes for run in runs))
    costs = Costs(
        instructions=instructions, ram_bytes=ram_bytes, code_bytes=image.code_bytes, constant_bytes=image.constant_bytes
    )
    if image.library.sampler is None:
        return costs, outputs, []
    replies, counts = emulate_parts(image, requests := _block_requests(model))
    in_loop = {stage.part for stage in STAGES}
    costs.loop_instructions = sum(count for count, each in zip(counts, requests, strict=True) if each.part in in_loop)
    return costs, outputs, replies


def _differences(model: Model, outputs: list[np.ndarray], replies: list[bytes]) -> Iterator[str]:
    widths = [each.variant.width for each in model.quantized]
    if replies and replies[0] != packed(list(map(widths.index, model.schedule))):
        yield f"the C in {FIRMWARE} follows another schedule than {SCHEDULE_FILE}; compile the folder again"
    if replies and replies[1:] != host_replies(model, _block_requests(model)):
        yield f"the C in {FIRMWARE} enhances a block to other output than Stapes does"
    for index, (stored, actual) in enumerate(zip(model.quantized, outputs, strict=True)):
        if not np.array_equal(actual, model.host.stream(index).run(_inputs(model, index))):
            yield f"at {stored.variant.name}, the C in {FIRMWARE} gives other output than tflite/{stored.path.name}"
