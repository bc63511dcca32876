"""The block loop's C, round a network of three ops: against Python's sampler and scipy's FFT, and on every core."""

import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from elftools.elf.elffile import ELFFile
from helpers import STRICT, build, require_core, run
from stapes.audio.files import from_pcm, to_pcm
from stapes.audio.front_ends.blocks import BlockFrontEnd
from stapes.audio.front_ends.framing import FloatFrameLoop, Framing
from stapes.audio.front_ends.noise_source import block_noise
from stapes.audio.front_ends.sde import Sde
from stapes.codegen.front_ends.sampler import Sampler
from stapes.codegen.library import generate_library
from stapes.core.errors import InputError
from stapes.firmware_harness.building.image import build_image
from stapes.firmware_harness.building.toolchain import clang, write_sources
from stapes.firmware_harness.package.files import package, self_test
from stapes.firmware_harness.runners.blocks import HostBlocks, HostParts, emulate_parts, setting, whole_hop
from stapes.firmware_harness.runners.host import HostFirmware
from stapes.firmware_harness.targets.cores import CORES
from stapes.graph.ir import Graph, Node, Tensor
from stapes.training.schedules import Trajectories

GAINS = {"w100": 0.3, "w50": -0.2}
FRONT_ENDS = {
    "clean": BlockFrontEnd.of(Framing(fft_size=510, hop=256), 16, Sde(predicts="clean")),
    "score, with a hop under the overlap": BlockFrontEnd.of(Framing(fft_size=48, hop=10, window="hann"), 16, Sde()),
    "one call": BlockFrontEnd.of(Framing(fft_size=32, hop=16), 17),
}
SMALL = BlockFrontEnd.of(Framing(fft_size=12, hop=6), 16, Sde(predicts="clean"))
FOLLOWS_SCHEDULES = """#include <stdio.h>
#include "left.h"
int main(void) {
    static left_state state; static int16_t pcm[LEFT_HOP];
    static const left_schedule own = {2, {LEFT_W100, LEFT_W50}}, refused[] = {{0, {0}}, {201, {0}}, {2, {0, 2}}};
    left_init(&state);
    for (int i = 0; i < 4; i++) if (left_set_schedule(&state, i < 3 ? refused + i : 0) != -1) return 1;
    for (int block = 0; fread(pcm, sizeof pcm, 1, stdin); block++) {
        if (block == 2) left_reset(&state);
        left_begin_block(&state, pcm);
        if (block == 1) left_set_seed(&state, 9), left_set_schedule(&state, &own);
        while (left_prepare_call(&state)) left_network_step(&state.network), left_finish_call(&state);
        left_end_block(&state, pcm);
        fwrite(pcm, sizeof pcm, 1, stdout);
    }
}"""


def network(front_end, gain):
    """It hears all four planes, and any time."""
    shape, nodes = (1, 2, front_end.block_frames, front_end.stft.bins), []
    inputs = [Tensor("planes", (1, 4, *shape[2:])), *[Tensor("time", (1,))] * front_end.has_sampler]

    def op(kind, *operands, **attributes):
        nodes.append(Node(kind, list(operands), Tensor(f"{kind}{len(nodes)}", shape), attributes))
        return nodes[-1].output

    first, second = (op("slice", inputs[0], begin=(0, at, 0, 0), step=(1, 1, 1, 1)) for at in (0, 2))
    total = op("add", op("mul", first, Tensor.constant("gain", np.float32([gain]))), second)
    return Graph(nodes, inputs, [op("mul", total, inputs[1]) if front_end.sde else total])


def in_python(front_end, schedule, seed, walk=None):
    def twin(gain):
        return lambda planes, t: (gain * planes[:2] + planes[2:]) * (t if front_end.sde else 1)

    networks = [twin(list(GAINS.values())[index]) for index in schedule]
    return FloatFrameLoop(front_end, front_end.through(front_end.sampler(networks, seed, walk)))


def library_of(front_end, instruction_set="portable", name="stapes"):
    graphs = {width: network(front_end, gain) for width, gain in GAINS.items()}
    sampler = Sampler(front_end, ["w50", "w50", "w100"][-3 if front_end.sde else -1 :], graphs["w100"])
    return generate_library(graphs, None, instruction_set, name=name, sampler=sampler)


def blocks_of(noisy, front_end, count):
    return from_pcm(to_pcm(noisy[8000:][: count * front_end.hop] / 64))


def test_the_noise_is_nearly_gaussian_and_no_two_draws_are_alike():
    keys = [(seed, block, draw) for seed in (0, 1, 2**32 - 1) for block in (0, 1) for draw in (0, 1)]
    draws = np.array([block_noise(seed, block, (64, 256), draw).view(np.float32).ravel() for seed, block, draw in keys])
    assert scipy.stats.kstest(draws.ravel() * 2**0.5, "norm").statistic < 0.015
    assert np.abs(np.cov(draws) - np.eye(len(keys)) / 2).max() < 0.012


@pytest.mark.parametrize("kind", FRONT_ENDS)
def test_the_c_is_the_python_sampler(kind, noisy):
    front_end, rng = FRONT_ENDS[kind], np.random.default_rng(0)
    firmware, samples = HostFirmware(replace(library_of(front_end), pcm_bits=32)), blocks_of(noisy, front_end, 3)
    for steps in (1, 2, 3, 11, 30) if front_end.sde else (1, 1):
        schedule, seed = rng.integers(2, size=steps).tolist(), int(rng.integers(2**40))
        # A network that has learnt nothing may pass full scale.
        wanted = in_python(front_end, schedule, seed)(samples).clip(-1, 1)
        actual = HostBlocks(firmware, front_end, schedule, seed, None)(samples)
        assert np.abs(actual - wanted).max() < 1e-4 * np.abs(wanted).max(), schedule


@pytest.fixture(scope="module")
def small():
    return HostFirmware(library_of(SMALL))


@pytest.mark.parametrize("name", ["cortex-m0plus", "cortex-m4", "cortex-m55", "rv32imc"])
def test_every_core_gives_the_hosts_pcm(name, small, noisy):
    core, time = CORES[require_core(name)], np.arange(SMALL.hop)
    speech, silence = to_pcm(noisy[9000:][: SMALL.hop]), time * 0
    hops = np.int16([speech, silence - 32768, 32767 * (-1) ** time, *[silence] * 3, time == 40])
    requests = [setting([1, 0], seed=5), *map(whole_hop, hops)]
    replies = emulate_parts(build_image(library_of(SMALL, core.instruction_set), core), requests).replies
    assert replies == list(map(HostParts(small).answer, requests))
    assert [any(each) for each in replies[1:7]] == [True] * 5 + [False]


@pytest.mark.parametrize(("kind", "name"), [*zip(FRONT_ENDS, ["cortex-m55", "rv32imc", "cortex-m33"], strict=True)])
def test_it_gives_no_warning_and_needs_no_library_or_writable_globals(kind, name):
    write_sources(Path(), library_of(FRONT_ENDS[kind], CORES[name].instruction_set).files)
    clang([*CORES[name].flags, *STRICT, "-O2", "-c", "stapes.c"], Path())
    with Path("stapes.o").open("rb") as stream:
        elf = ELFFile(stream)
        wanted = [
            each.name for each in elf.get_section_by_name(".symtab").iter_symbols() if each["st_shndx"] == "SHN_UNDEF"
        ]
        assert all(each.startswith("stapes_network_") for each in filter(None, wanted))
        assert not [each.name for each in elf.iter_sections() if each["sh_flags"] & 1 and each["sh_size"]]


def test_a_program_gets_the_deployed_schedule_until_the_block_after_it_sets_another(small, noisy):
    sources = write_sources(Path(), library_of(SMALL, name="left").files)
    program = build(FOLLOWS_SCHEDULES, *sources, flags=["-fsanitize=address,undefined", "-fno-sanitize-recover"])
    first, second = noisy[9000:][: 4 * SMALL.hop].reshape(2, -1)
    wanted = HostBlocks(small, SMALL, [1, 1, 0], 0, None)(first), HostBlocks(small, SMALL, [0, 1], 9, None)(second)
    assert run([program], input=to_pcm(np.append(first, second)).tobytes()) == to_pcm(np.ravel(wanted)).tobytes()


@pytest.mark.parametrize(("seed", "failed"), [(0, 0), (1, 0b100)])
def test_the_self_test_notices_other_noise(seed, failed, small):
    library, inputs = library_of(SMALL), np.random.default_rng(0).random((1, 4 * 16 * 7 + 1), np.float32)
    files = package(library, CORES["host"], self_test(small, inputs.view(np.int8), library), [0, 1])
    files["stapes.c"] = files["stapes.c"].replace("state->seed = 0;", f"state->seed = {seed};")
    flat = {Path(path).name: text for path, text in files.items() if path != "board/stapes_board.c"}
    main = '#include "stapes_board.h"\nint main(void) { return (int)stapes_self_test(0, 0); }\n'
    assert subprocess.run([build(main, *write_sources(Path(), flat), flags=["-O0"])], check=False).returncode == failed


@pytest.mark.parametrize("runtime", ["float", "firmware"])
def test_shared_prefixes_are_computed_once_and_change_nothing(runtime, small, noisy, monkeypatch):
    def loop(schedule, walk=None):
        return (
            in_python(SMALL, schedule, 7, walk) if runtime == "float" else HostBlocks(small, SMALL, schedule, 7, walk)
        )

    samples, trajectories, steps = noisy[9000:][: 2 * SMALL.hop], Trajectories(), []
    whole, narrowed = (0,) * 6, (0,) * 4 + (1,) * 2
    wanted = loop(narrowed)(samples)
    assert not np.array_equal(loop(whole, trajectories.walk(whole))(samples), wanted)
    owner, step = (Sde, Sde.step) if runtime == "float" else (HostBlocks, HostBlocks.step)
    monkeypatch.setattr(owner, "step", lambda *arguments: steps.append(1) or step(*arguments))
    np.testing.assert_array_equal(loop(narrowed, trajectories.walk(narrowed))(samples), wanted)
    assert len(steps) == 2 * 2


def test_a_network_for_other_blocks_is_refused():
    with pytest.raises(InputError, match="the network's ports"):
        Sampler(SMALL, ["w100"], network(FRONT_ENDS["clean"], 1))
