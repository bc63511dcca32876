"""The generated C under other compilers, strict warnings and the sanitizers."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile
from gcc_build import GCC
from helpers import STRICT, require, require_core, run
from op_mixes import every_op
from random_graphs import STEPS, RandomGraph
from random_wide_graphs import WIDE_STEPS, WideGraph
from remembered import generate_library
from stapes import pipeline
from stapes.firmware_harness.building.elf import Program
from stapes.firmware_harness.building.image import Image, bench_sources, build_image
from stapes.firmware_harness.building.ports import with_driver
from stapes.firmware_harness.building.toolchain import clang, write_sources, zig_folder
from stapes.firmware_harness.runners.emulation import emulate
from stapes.firmware_harness.runners.host import host_instruction_set
from stapes.firmware_harness.targets.cores import CORES
from stapes.pipeline.loading.build import built
from streams import harsh_pcm

ENHANCERS, OP_MIXES = ("gated", "own model"), ("every op", "every wide op")
REAL_BUILDS = [
    ("cortex-m4", "gcc", "-Ofast -flto -ffunction-sections"),
    ("cortex-m4", "gcc", "-O0 -fstack-protector-all"),
    ("cortex-m33", "gcc", "-Og -fno-omit-frame-pointer -fstack-protector-strong"),
    ("cortex-m7", "gcc", "-Os -fno-omit-frame-pointer -fstack-protector-all"),
    ("cortex-m4", "gcc", "-O1 -DSTAPES_PORTABLE"),
    ("cortex-m55", "gcc", "-Os -flto -fno-omit-frame-pointer"),
    ("cortex-m55", "gcc", "-Og -fstack-protector-all"),
    ("cortex-m7", "clang", "-Oz -fno-omit-frame-pointer -fstack-protector-all -fgnuc-version=0"),
    ("cortex-m55", "clang", "-O1 -fno-omit-frame-pointer -fstack-protector-all"),
]
RUNTIME = """
__attribute__((used)) const unsigned __stack_chk_guard = 0x51A9E5;
__attribute__((used)) void __stack_chk_fail(void) { __builtin_trap(); }
"""
SANITIZED_MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include "frame.h"

int main(void)
{
    firmware *f = malloc(sizeof *f);
    firmware_init(f);
    for (;;) {
        for (int port = 0; port < INPUT_COUNT; port++) {
            if (!fread(firmware_input(f, port), (size_t)input_bytes(0, port), 1, stdin)) {
                free(f);
                return 0;
            }
        }
        firmware_step(f);
        for (int port = 0; port < OUTPUT_COUNT; port++) {
            fwrite(firmware_output(f, port), (size_t)output_bytes(0, port), 1, stdout);
        }
    }
}
"""


@pytest.fixture(scope="module")
def own_model(short_calibration):
    """With loops, delay lines, float islands, and an FFT of radix 5."""
    settings = pipeline.Settings(
        model="user_models:dual_path_41", io="complex", fft=80, hop=32, window="hann", calib=short_calibration
    )
    return built(settings)


@pytest.fixture(params=[*ENHANCERS, *OP_MIXES])
def case(request, noisy):
    if request.param in OP_MIXES:
        return every_op(RandomGraph, STEPS * 2) if request.param == "every op" else every_op(WideGraph, WIDE_STEPS)
    if request.param == "gated":
        model = built(pipeline.Settings(model=request.getfixturevalue("gated_folder"), widths=[0.25]))
    else:
        model = request.getfixturevalue("own_model")
    # Two hops of each kind of sound, since unoptimised code is slow to emulate.
    pcm = harsh_pcm(noisy).reshape(-1, 1024)[:, : 2 * model.front_end.hop].ravel()
    return (
        {each.variant.name: each.variant.graph for each in model.quantized},
        model.front_end,
        pcm,
        model.host.stream().run(pcm),
    )


@pytest.mark.parametrize("name", ["cortex-m33", "cortex-m55", "rv32imc"])
def test_clang_gives_no_warning_and_needs_no_library_or_globals(case, name):
    sources = write_sources(Path(), generate_library(*case[:2], CORES[name].instruction_set).files)
    clang([*CORES[name].flags, *STRICT, "-O2", "-c", *sources], Path())
    for source in sources:
        with Path(source).with_suffix(".o").open("rb") as stream:
            elf = ELFFile(stream)
            wanted = {
                each.name
                for each in elf.get_section_by_name(".symtab").iter_symbols()
                if each["st_shndx"] == "SHN_UNDEF"
            }
            assert all(name.startswith("stapes_") for name in wanted - {""})
            assert not [each.name for each in elf.iter_sections() if each["sh_flags"] & 1 and each["sh_size"]]


def users_image(library, core, compiler, flags):
    """The library under a user's flags, with the harness built plainly and what those flags call for."""
    require(shutil.which(GCC), f"needs {GCC}")
    sources = write_sources(Path(), bench_sources(library, core) | {"runtime.c": RUNTIME})
    gcc, own = (
        [GCC, "-mthumb", f"-mcpu={core.name}", "-mfloat-abi=hard"],
        [each for each in sources if each in library.files],
    )
    run([*gcc, "-O2", "-c", *(each for each in sources if each not in own)])
    if compiler == "gcc":
        run([*gcc, *STRICT, *flags, "-c", *own])
    else:
        clang([*core.flags, "-mfloat-abi=hard", *STRICT, *flags, "-c", *own], Path())
    objects = [Path(each).with_suffix(".o") for each in sources]
    linking = ["-nostartfiles", "-Wl,--no-warn-mismatch,-z,noexecstack", "-T", "bench.ld", "-o", "bench.elf"]
    run([*gcc, *(flags if compiler == "gcc" else []), *objects, *linking])
    return Image(library, core, Program.read(Path("bench.elf")))


@pytest.mark.parametrize(
    ("case", "name", "compiler", "flags"),
    # Every build takes every op. The two whole enhancers take turns.
    [(case, *build) for build in REAL_BUILDS for case in OP_MIXES]
    + [
        pytest.param(ENHANCERS[at % 2], *build, marks=[pytest.mark.long] * (at > 1))
        for at, build in enumerate(REAL_BUILDS)
    ],
    indirect=["case"],
)
def test_real_builds_give_no_warning_the_same_output_and_about_the_measured_speed(case, name, compiler, flags):
    graphs, front_end, inputs, expected = case
    core = CORES[require_core(name)]
    library = generate_library(graphs, front_end, core.instruction_set)
    theirs = emulate(users_image(library, core, compiler, flags.split()), 0, inputs)
    np.testing.assert_array_equal(theirs.outputs, expected)
    if "PORTABLE" not in flags:
        assert theirs.instructions.max() < 2 * emulate(build_image(library, core), 0, inputs).instructions.max()


@pytest.mark.parametrize(
    ("name", "compiler", "flags", "named"),
    [
        ("cortex-m55", "gcc", "-mfloat-abi=soft", "-mfloat-abi=hard"),
        ("cortex-m55", "clang", "-mfloat-abi=soft", "CONFIG_FPU"),
        ("cortex-m4", "gcc", "-mfloat-abi=soft", "-mfloat-abi=hard"),
        ("cortex-m4", "gcc", "-mfloat-abi=soft -mcpu=cortex-m3", "-mcpu"),
        ("cortex-m4", "gcc", "-U__GNUC__", "__GNUC__"),
        ("cortex-m4", "gcc", "-mno-unaligned-access", "-mno-unaligned-access"),
        ("cortex-m4", "gcc", "-ffast-math", "-ffast-math"),
        ("cortex-m4", "clang", "-ffinite-math-only", "-fno-fast-math"),
        ("cortex-m4", "clang", "-O0", "-O0"),
    ],
)
def test_a_build_that_would_be_slow_stops_unless_it_asks_for_portable_code(own_model, name, compiler, flags, named):
    require(shutil.which(GCC), f"needs {GCC}")
    core = CORES[name]
    sources = write_sources(Path(), own_model.library(core.instruction_set).files)
    commands = {
        "gcc": [GCC, "-mthumb", f"-mcpu={name}", "-mfloat-abi=hard", "-ffreestanding"],
        "clang": [
            zig_folder() / "zig",
            "clang",
            *core.flags,
            "-ffreestanding",
            "-isystem",
            zig_folder() / "lib/include",
        ],
    }
    command = [*commands[compiler], "-O2", *flags.split(), "-fsyntax-only", *sources]
    refused = subprocess.run(command, capture_output=True, text=True)
    assert refused.returncode and named in next(line for line in refused.stderr.splitlines() if "error" in line)
    run([*command, "-DSTAPES_PORTABLE"])


@pytest.mark.parametrize("instruction_set", sorted({"portable", "dsp", "helium", host_instruction_set()}))
def test_every_tuning_runs_clean_under_the_sanitizers_on_the_host(case, instruction_set):
    require(shutil.which("gcc"), "needs gcc")
    graphs, front_end, inputs, expected = case
    sources = write_sources(
        Path(), with_driver(generate_library(graphs, front_end, instruction_set)) | {"main.c": SANITIZED_MAIN}
    )
    native = ["-march=native"] if instruction_set == host_instruction_set() != "portable" else []
    run(
        [
            "gcc",
            *STRICT,
            *native,
            "-O1",
            "-fsanitize=address,undefined",
            "-fno-sanitize-recover=all",
            *sources,
            "-o",
            "main",
        ]
    )
    assert run(["./main"], input=inputs.tobytes()) == expected.tobytes()


def test_the_api_from_cpp_in_place_with_reset_and_set_width(deployed, model, noisy):
    require(shutil.which("g++"), "needs g++")
    Path("main.cpp").write_text("""
        #include <cstdio>
        #include "stapes.h"
        static stapes_state state;
        int main() {
            int16_t hop[STAPES_HOP] = {1000, -2000};
            stapes_init(&state);
            if (stapes_set_width(&state, STAPES_WIDTH_COUNT) != -1) return 1;
            if (stapes_set_width(&state, STAPES_W25) != 0) return 1;
            stapes_process(&state, hop, hop);
            stapes_reset(&state);
            while (fread(hop, sizeof hop, 1, stdin)) {
                stapes_process(&state, hop, hop);
                fwrite(hop, sizeof hop, 1, stdout);
            }
        }""")
    firmware, pcm = deployed / "firmware", harsh_pcm(noisy)
    run(["gcc", "-O1", "-c", *firmware.glob("*.c")])
    run(["g++", "-Wall", "-Werror", f"-I{firmware}", "main.cpp", *Path().glob("*.o"), "-o", "main"])
    assert run(["./main"], input=pcm.tobytes()) == model.host.stream(2).run(pcm).tobytes()


def test_placement_macros_move_weights_code_state_and_scratch(model, noisy):
    require(shutil.which("gcc"), "needs gcc")
    main = SANITIZED_MAIN.replace("firmware *f = malloc(sizeof *f);", "static STAPES_STATE_SECTION firmware f[1];")
    sources = write_sources(Path(), with_driver(model.library("dsp")) | {"main.c": main.replace("free(f);", "")})
    least_bytes = {"WEIGHTS": 660_000, "CODE": 20_000, "STATE": 13_000, "SCRATCH": 5_000}
    macros = [f'-DSTAPES_{kind}_SECTION=__attribute__((section(".fast_{kind}")))' for kind in least_bytes]
    macros += [f"-DSTAPES_{kind}_ALIGNMENT=__attribute__((aligned(128)))" for kind in least_bytes]
    run(["gcc", *STRICT, *macros, "-O1", *sources, "-o", "main"])
    pcm = harsh_pcm(noisy)
    assert run(["./main"], input=pcm.tobytes()) == model.host.stream().run(pcm).tobytes()
    with Path("main").open("rb") as stream:
        sections = {each.name: each.header for each in ELFFile(stream).iter_sections()}
    for kind, size in least_bytes.items():
        assert sections[f".fast_{kind}"].sh_size > size and sections[f".fast_{kind}"].sh_addralign == 128
    assert sections[".fast_STATE"].sh_size < 18_000
