"""The generated C under other compilers, strict warnings and the sanitizers."""

import functools
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import STRICT, require, require_core, run
from elftools.elf.elffile import ELFFile
from gcc_build import GCC, gcc_image
from random_graphs import STEPS, RandomGraph
from random_wide_graphs import WIDE_STEPS, WideGraph
from stapes import pipeline
from stapes.codegen.library import generate_library
from stapes.export.tflite_reader import read_tflite
from stapes.firmware_harness.cores import CORES
from stapes.firmware_harness.emulation import emulate
from stapes.firmware_harness.host import host_instruction_set
from stapes.firmware_harness.ports import with_driver
from stapes.firmware_harness.toolchain import clang, write_sources
from stapes.pipeline.model import Model
from test_firmware import harsh_pcm
from tflite_builder import Tflm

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


@functools.cache
def every_op(graph_type, steps):
    """A network with each kind of op, its inputs, and TFLM's outputs."""
    graph = graph_type(7)
    content = graph.file([getattr(graph, step)(graph.fresh()) for step in steps])
    oracle = Tflm(content)
    inputs = oracle.random_inputs(np.random.default_rng(0), frames=3)
    packed = (
        np.hstack([values.reshape(3, -1).view(np.int8) for values in arrays.values()])
        for arrays in (inputs, oracle.run(inputs))
    )
    return {"w100": read_tflite(content).graph}, None, *packed


@pytest.fixture(scope="module")
def own_model(short_calibration):
    """With loops, delay lines, float islands, and an FFT of radix 5."""
    settings = pipeline.Settings(
        model="user_models:dual_path_41", io="complex", fft=80, hop=32, window="hann", calib=short_calibration
    )
    return Model(settings)


@pytest.fixture(params=["gated", "every op", "every wide op", "own model"])
def case(request, noisy):
    if request.param.startswith("every"):
        return every_op(RandomGraph, STEPS * 2) if request.param == "every op" else every_op(WideGraph, WIDE_STEPS)
    if request.param == "gated":
        model = Model(pipeline.Settings(model=request.getfixturevalue("gated_folder"), widths=[0.25]))
    else:
        model = request.getfixturevalue("own_model")
    # Two hops of each kind of sound, since unoptimised code is slow to emulate.
    pcm = harsh_pcm(noisy).reshape(-1, 1024)[:, : 2 * model.front_end.hop].ravel()
    return (
        {each.variant.name: each.variant.graph for each in model.int8s},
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


@pytest.mark.parametrize(
    ("name", "level"),
    [("cortex-m4", "-O2"), ("cortex-m4", "-O0"), ("cortex-m7", "-Os"), ("cortex-m55", "-O2"), ("cortex-m55", "-O0")],
)
def test_arm_gcc_gives_no_warning_and_the_same_output(case, name, level):
    require(shutil.which(GCC), f"needs {GCC}")
    graphs, front_end, inputs, expected = case
    core = CORES[require_core(name)]
    image = gcc_image(generate_library(graphs, front_end, core.instruction_set), core, Path(), level, STRICT)
    np.testing.assert_array_equal(emulate(image, 0, inputs).outputs, expected)


@pytest.mark.parametrize("instruction_set", sorted({"portable", "dsp", "helium", host_instruction_set()}))
def test_every_tuning_runs_clean_under_the_sanitizers_on_the_host(case, instruction_set):
    require(shutil.which("gcc"), "needs gcc")
    graphs, front_end, inputs, expected = case
    sources = write_sources(
        Path(), with_driver(generate_library(graphs, front_end, instruction_set)) | {"main.c": SANITIZED_MAIN}
    )
    native = ["-march=native"] if instruction_set == "vnni" else []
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
