"""Audio that strains a firmware, and ways to run it."""

import numpy as np
from remembered import generate_library
from stapes.audio.files import to_pcm
from stapes.firmware_harness.building.image import build_image
from stapes.firmware_harness.runners.emulation import emulate
from stapes.firmware_harness.runners.host import HostFirmware
from stapes.firmware_harness.targets.cores import CORES
from stapes.graph.gating.masks import masks_of
from stapes.pipeline.loading.build import build


def harsh_pcm(noisy):
    """Speech, then all that could overflow: full-scale DC, Nyquist, a tone and noise, then silence and a click."""
    time, rng = np.arange(1024), np.random.default_rng(0)
    extremes = [
        -np.ones(1024),
        (-1.0) ** time,
        np.sin(time * np.pi / 2 + 0.8) * 2,
        rng.choice([-1, 1], 1024),
        time * 0,
        time == 700,
    ]
    return to_pcm(np.concatenate([noisy[8192:12288], *extremes]))


def outputs_on(core, graphs, front_end, width, inputs):
    library = generate_library(graphs, front_end, CORES[core].instruction_set)
    if core == "host":
        return HostFirmware(library).stream(width).run(inputs)
    return emulate(build_image(library, CORES[core]), width, inputs).outputs


CONTROLLED = """#include <stdio.h>
#include <stdlib.h>
#include "stapes_blocks.h"
int main(int count, char **arguments) {
    static stapes_state state; static stapes_blocks adapter; static int16_t pcm[4096]; static int32_t wide[4096];
    int block = atoi(arguments[1]), is_wide = atoi(arguments[2]) == 32;
    stapes_init(&state);
    int32_t delay = stapes_blocks_init(&adapter, block);
    fwrite(&delay, 4, 1, stdout);
    void *buffer = is_wide ? (void *)wide : (void *)pcm;
    size_t size = (size_t)block * (is_wide ? 4 : 2);
    for (int at = 0; fread(buffer, size, 1, stdin); at++) {
        for (int i = 3, when, value; i < count; i++) {
            char setter;
            if (sscanf(arguments[i], "%d%c%d", &when, &setter, &value) != 3 || when != at) continue;
            if (setter == 'b') stapes_set_bypass(&state, value);
            if (setter == 'l' && stapes_set_attenuation_limit(&state, value) != -(value < 0)) return 1;
        }
        if (is_wide) stapes_process_block_32(&state, &adapter, wide, wide);
        else stapes_process_block(&state, &adapter, pcm, pcm);
        fwrite(buffer, size, 1, stdout);
    }
}"""


def masks_from(model, samples, width=0):
    seen = []
    model.host.stream(width, seen.append)(samples)
    return [seen[0][mask.tensor.name] for mask in masks_of(model.quantized[width].variant.graph)]


def build_32(model):
    return build(model, 32).host
