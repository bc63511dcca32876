"""`--weights-in-ram`: what is chosen, what it costs, and that users' own builds copy it."""

import itertools
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import STRICT, build, listing, require, require_core, run
from stapes import pipeline
from stapes.codegen.plan.reading import Read
from stapes.codegen.plan.residence import SpareRam, best_filling, choose_for_ram
from stapes.firmware_harness.building.elf import Program
from stapes.firmware_harness.building.toolchain import clang, zig
from stapes.firmware_harness.runners.qemu_runner import require_qemu
from tflite_builder import Builder

GCC = "arm-none-eabi-gcc"
LENGTHS = (64, 96, 64, 48, 32)
ALLOWANCE = 10_001
PART = """core = "cortex-m4"
clock_mhz = 100
ram = "64 KiB"
flash = "1 MiB"
[memory]
wait_states = {waits}
ram_wait_states = {ram_waits}
data_cache = 1024
"""
STOCK_SCRIPT = """MEMORY
{
    FLASH (rx) : ORIGIN = 0, LENGTH = 1M
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 256K
    DTCM (rw) : ORIGIN = 0x20100000, LENGTH = 16K
}
ENTRY(reset_handler)
SECTIONS
{
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
    .data : ALIGN(8) { data_start = .; *(.data .data.*) . = ALIGN(4); data_end = .; } > RAM AT > FLASH
    data_image = LOADADDR(.data);
    .bss (NOLOAD) : { *(.bss*) *(COMMON) } > RAM AT > RAM
    /DISCARD/ : { *(.ARM.exidx*) }
}
"""
WITH_TCM = 'REGION_ALIAS("STAPES_TCM", DTCM);\nREGION_ALIAS("STAPES_FLASH", FLASH);\nINCLUDE stapes_tcm.ld\n'
START_UP = """#include "stapes_board.h"
extern uint32_t data_image[], data_start[], data_end[];
void reset_handler(void)
{
#ifndef FORGETS_DATA
    for (uint32_t *from = data_image, *to = data_start; to < data_end;) *to++ = *from++;
#endif
    uint32_t failed = stapes_self_test(0, 0);
    register uint32_t exit __asm__("r0") = 0x18, reason __asm__("r1") = failed ? 0x20023 : 0x20026;
    __asm__ volatile("bkpt 0xab" : : "r"(exit), "r"(reason));
}
__attribute__((section(".vectors"), used)) static const struct { uint32_t stack; void (*reset)(void); } vectors = {
    0x20040000, reset_handler};
"""


def part(folder=Path(), waits=20, ram_waits=0):
    (path := folder / "part.toml").write_text(PART.format(waits=waits, ram_waits=ram_waits))
    return path


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """Four dense layers, with 16.9 kB of weights."""
    builder, rng = Builder(), np.random.default_rng(0)
    x = builder.input((1, LENGTHS[0]), 0.1)
    for columns, rows in itertools.pairwise(LENGTHS):
        weights = builder.tensor((rows, columns), 0.002, data=rng.integers(-127, 128, (rows, columns)))
        bias = builder.tensor((rows,), 0.0002, dtype="int32", data=rng.integers(-999, 999, rows))
        y = builder.tensor((1, rows), 0.1)
        builder.op("FULLY_CONNECTED", [x, weights, bias], [y], "FullyConnected")
        x = y
    (path := tmp_path_factory.mktemp("network") / "dense.tflite").write_bytes(builder.file([x]))
    return path


@pytest.fixture(scope="module")
def placed(network):
    folder = network.parent
    return pipeline.compile_firmware(
        pipeline.Settings(model=network, device=part(folder), weights_in_ram=ALLOWANCE, out=folder / "out")
    )


def profiled(model, device, size):
    return pipeline.profile(pipeline.Settings(model=model, device=device, weights_in_ram=size))


@pytest.mark.parametrize("seed", range(20))
def test_the_filling_is_the_best_of_all_subsets(seed):
    rng = np.random.default_rng(seed)
    sizes = {str(each): int(rng.integers(1, 100)) for each in range(8)}
    worth, room = {name: size * rng.uniform(0, 2) for name, size in sizes.items()}, int(rng.integers(300))
    subsets = (each for count in range(9) for each in itertools.combinations(sizes, count))
    most = max(sum(map(worth.get, each)) for each in subsets if sum(map(sizes.get, each)) <= room)
    chosen = best_filling(worth, sizes, room)
    assert sum(map(sizes.get, chosen)) <= room and sum(map(worth.get, chosen)) == pytest.approx(most)


def test_what_overflows_the_cache_again_and_again_goes_first_and_a_sparse_table_last():
    arrays = {name: np.zeros(4000, np.int8) for name in ("table", "once", "cached", "first", "second")}
    arrays["once"] = np.zeros(4008, np.int8)
    frame = [[Read("table", 10)], [Read("once", 4008)], [Read("cached", 400_000)]]
    frame += [[Read("first", 4000)], [Read("second", 4000)]] * 10

    def chosen(size):
        return choose_for_ram(arrays, [frame], SpareRam(size, line_bytes=8, cache_bytes=6000), 8)

    assert chosen(4010) in ({"first"}, {"second"})
    # With one of that pair gone, the cache holds the other.
    assert "once" in chosen(8010) and len(chosen(8010) & {"first", "second"}) == 1
    assert chosen(16_010) == arrays.keys() - {"table"}


@pytest.mark.parametrize(("ram_waits", "core"), [(0, "cortex-m4"), (5, "cortex-m4"), (0, "cortex-m55")])
def test_what_moves_takes_both_memories_and_waits_as_ram_does(network, ram_waits, core):
    device = part(ram_waits=ram_waits)
    device.write_text(device.read_text().replace("cortex-m4", require_core(core)))
    reports = [profiled(network, device, size) for size in (0, ALLOWANCE)]
    before, after = (each.variants[0] for each in reports)
    moved = after.memory_map.ram["weights and tables"]
    assert 0.95 * ALLOWANCE < moved <= ALLOWANCE and f"{moved:,} bytes" in reports[1].cycles.placement
    assert after.ram_bytes == before.ram_bytes + moved == sum(after.memory_map.ram.values())
    assert (after.flash_bytes, after.instructions_per_frame) == (before.flash_bytes, before.instructions_per_frame)
    saved = before.cycles_per_frame - after.cycles_per_frame
    assert saved == pytest.approx(moved / 8 * (20 - ram_waits), rel=0.1)


@pytest.mark.parametrize("device", ["cortex-m4", "stm32n657", "hifi4", "host"])
def test_nothing_moves_where_ram_is_no_quicker(cli, network, device):
    for size in (0, ALLOWANCE):
        cli("compile", network, "--device", device, "--weights-in-ram", size, "--out", size)
    assert listing(f"{ALLOWANCE}/firmware") == listing("0/firmware")


def test_a_folder_remembers_its_allowance_until_a_flag_overrides_it(cli, network, placed):
    flags = "--device", part()
    shutil.copytree(placed, "out")
    cli("deploy", "out", *flags, "--out", "again")
    assert listing("again/firmware") == listing("out/firmware")
    check = "check", "out", *flags, "--baseline", "baseline.json"
    cli(*check, "--update")
    ram_bytes = json.loads(Path("baseline.json").read_text())["widths"]["w100"]["costs"]["ram"]
    assert ram_bytes == profiled(network, part(), ALLOWANCE).variants[0].ram_bytes
    assert "verdict went from fits to over" in cli(*check, "--ram", ram_bytes - 1, status=1)
    assert f"written for {ALLOWANCE}" in cli(*check, "--weights-in-ram", 0, status=1)

    cli("compile", "out", *flags, "--weights-in-ram", 0, "--out", "out")
    cli("compile", network, *flags, "--out", "plain")
    assert listing("out") == listing("plain")


def test_the_gate_sees_weights_that_were_put_back_in_flash(cli, placed):
    shutil.copytree(placed, "out")
    check = "check", "out", "--device", part(), "--baseline", "baseline.json"
    cli(*check, "--update")
    weights = Path("out/firmware/stapes_weights.h")
    weights.write_text(weights.read_text().replace("CONSTANT_IN_RAM", "CONSTANT"))
    assert "cycles, worst frame (estimate) went from" in cli(*check, status=1)


def linked(firmware, compiler, script, *flags):
    """The self-test as a user would build it, with a start-up that knows nothing of Stapes."""
    require(shutil.which(GCC), f"needs {GCC}")
    Path("link.ld").write_text(script)
    Path("start.c").write_text(START_UP)
    sources = [Path("start.c"), *firmware.glob("*.c"), firmware / "board/stapes_self_test.c"]
    sources += [firmware / "tcm/stapes_tcm.c"] * ("-DSTAPES_TCM" in flags)
    flags = [*flags, "-mcpu=cortex-m4", "-O2", "-fdata-sections", *STRICT, f"-I{firmware}", f"-I{firmware}/board"]
    link = [f"-L{firmware}/tcm", "-T", "link.ld", "-o", "app.elf"]
    if compiler == "gcc":
        run([GCC, "-mthumb", *flags, *sources, "-nostartfiles", "-Wl,--gc-sections", *link])
    else:
        clang(["--target=thumbv7em-none-eabi", *flags, "-c", *map(str, sources)], Path())
        zig(["ld.lld", "--gc-sections", *link, *(f"{each.stem}.o" for each in sources)], Path())
    return Program.read(Path("app.elf"))


def boot(program):
    """QEMU puts initial values only where they lie in flash. It exits with 0 if the self-test passes."""
    require_core("cortex-m55")
    board = "-machine mps2-an386 -nodefaults -display none -nic none -semihosting -kernel"
    return subprocess.run([require_qemu(), *board.split(), program.path], capture_output=True, timeout=60).returncode


def bytes_at(program, address):
    return sum(each.size for each in program.sections if each.address == address and each.content)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("ending", "flags", "address"), [("", [], 0x20000000), (WITH_TCM, ["-DSTAPES_TCM"], 0x20100000)], ids=["ram", "tcm"]
)
def test_a_users_build_copies_them_and_passes_the_self_test(placed, compiler, ending, flags, address):
    program = linked(placed / "firmware", compiler, STOCK_SCRIPT + ending, *flags)
    assert 0.95 * ALLOWANCE < bytes_at(program, address) <= ALLOWANCE
    assert boot(program) == 0


def test_the_self_test_fails_if_nothing_copies_them(placed):
    assert boot(linked(placed / "firmware", "gcc", STOCK_SCRIPT, "-DFORGETS_DATA")) == 1


def test_half_of_the_steps_for_a_tcm_cannot_give_uninitialised_weights(placed):
    assert boot(linked(placed / "firmware", "gcc", STOCK_SCRIPT + WITH_TCM, "-flto")) == 0
    with pytest.raises(AssertionError, match="stapes_tcm_start"):
        linked(placed / "firmware", "gcc", STOCK_SCRIPT, "-DSTAPES_TCM")


@pytest.mark.parametrize("flags", [[], ["-U__ELF__"]], ids=["elf", "other formats"])
def test_the_self_test_passes_on_this_machine(placed, flags):
    firmware = placed / "firmware"
    main = '#include "stapes_board.h"\nint main(void) { return (int)stapes_self_test(0, 0); }\n'
    run([build(main, *firmware.glob("*.c"), firmware / "board/stapes_self_test.c", flags=flags)])
