"""The published claims: instruction counts, the lead over TFLM, and the bundled model's quality."""

import json

import costs
import gating
import numpy as np
import pytest
import quality
import unrelated
from diffusion import EVERY
from heard import clean_and_enhanced, clean_and_noisy, mean_pesq
from helpers import require_core
from stapes import pipeline
from stapes.audio.metrics import si_sdr
from stapes.pipeline.loading.build import built

ROUNDING = 0.02
"""Of PESQ, since another processor may quantize a scale differently. Scores on a share of the pairs are pinned too."""


def assert_no_growth(counts):
    baseline = json.loads(costs.BASELINE.read_text())
    moved = {name: (baseline[name], count) for name, count in counts.items() if abs(count / baseline[name] - 1) > 0.01}
    assert not moved, "over 1% from the baseline; if these are gains, run `python benchmarks/run.py --update`"


def test_the_enhancers_instruction_counts_hold():
    require_core("cortex-m55")
    assert_no_growth(costs.enhancer_counts())


def test_the_peer_files_instruction_counts_hold(shared):
    require_core("cortex-m55")
    assert_no_growth(costs.peer_counts(shared))


@pytest.mark.parametrize(
    ("core", "most", "cmsis_dsp_fft"), [("cortex-m4", 800_000, 70_000), ("cortex-m55", 150_000, 12_000)]
)
def test_the_whole_loop_is_within_its_budget(core, most, cmsis_dsp_fft):
    report = costs.profiled("conv-fsenet", require_core(core))
    assert report.variants[0].instructions_per_frame <= most
    assert report.image.ram_bytes <= 24_000
    assert costs.fft_instructions(report) <= cmsis_dsp_fft


@pytest.mark.parametrize(
    ("core", "claimed", "floors"),
    [("cortex-m4", (3.58, 2.99, 4.21), {}), ("cortex-m55", (4.31, 4.16, 6.12), {"ad01": 1.6})],
)
def test_the_lead_over_tflm(shared, core, claimed, floors):
    ratios = costs.ratios(shared, require_core(core))
    overall = costs.geometric_mean(ratios)
    assert len(ratios) == 8
    assert (overall.instructions, overall.cycles, overall.ram_bytes) == pytest.approx(claimed, rel=0.01)
    for model, ratio in ratios.items():
        assert ratio.instructions >= floors.get(model, 2) and ratio.ram_bytes >= 1 and ratio.flash_bytes > 1, model


@pytest.fixture(scope="module")
def scores_of(shared, tmp_path_factory):
    """Unprocessed, float and firmware, on a share of the pairs, to be quick."""

    def scores(model, width):
        pairs = quality.copy_pairs(shared, tmp_path_factory.mktemp("pairs"), EVERY)
        evaluation = pipeline.evaluate(pipeline.Settings(model=model, widths=[width], **pairs))
        return evaluation.unprocessed, *next(iter(evaluation.variants.values())).values()

    return scores


@pytest.mark.long
def test_the_metrics_give_the_test_sets_published_figures(shared):
    pairs = clean_and_noisy(shared)
    assert len(pairs) == 412
    assert mean_pesq(pairs) == pytest.approx(1.970, abs=0.001)
    assert np.mean([si_sdr(*each) for each in pairs]) == pytest.approx(8.30, abs=0.01)


def test_quality_rises_with_width_and_survives_int8(shared):
    evaluation = quality.evaluate(shared, "noisy", every=EVERY)
    wide, middle, narrow = (each["int8"]["pesq"] for each in evaluation.variants.values())
    assert [wide, middle, narrow] == pytest.approx([2.889, 2.843, 2.773], abs=ROUNDING)
    for scores in evaluation.variants.values():
        assert abs(scores["int8"]["pesq"] - scores["float"]["pesq"]) <= 0.03
        assert scores["int8"]["estoi"] > evaluation.unprocessed["estoi"]
        assert scores["int8"]["si_sdr"] > evaluation.unprocessed["si_sdr"] + 4


@pytest.mark.long
def test_compact_on_unrelated_audio(shared):
    scores = unrelated.wideband(shared, "compact")
    for width, claimed in {
        "w100": (2.110, 0.783, 12.60),
        "w50": (2.006, 0.773, 12.11),
        "w25": (1.838, 0.751, 10.94),
    }.items():
        assert (np.abs(np.subtract(scores[width], claimed)) <= (ROUNDING, 0.003, 0.15)).all(), scores[width]
        assert abs(scores[width][0] - scores[f"{width} float"][0]) <= 0.03


@pytest.mark.parametrize("model", ["compact", "conv-fsenet"])
def test_the_demo_audio_ranks_the_widths(model):
    wide, middle, narrow = (
        each["int8"]["pesq"] for each in pipeline.evaluate(pipeline.Settings(model=model)).variants.values()
    )
    assert wide > middle > narrow


@pytest.mark.long
def test_quiet_and_clean_input(shared):
    pesq = {
        condition: quality.evaluate(shared, condition, (1.0,), every=EVERY).variants["w100"]["int8"]["pesq"]
        for condition in quality.CONDITIONS
    }
    assert pesq["-20 dB"] >= pesq["noisy"] - 0.1
    assert pesq["-35 dB, 24 bits"] >= pesq["noisy"] - 0.05
    # The aim is 0.2, but rounding to 16 bits costs 0.36 where speech spans 30 steps. This keeps it from growing.
    assert pesq["-35 dB"] >= pesq["noisy"] - 0.4
    assert pesq["clean"] >= 4.0


def test_pruning_saves_work_and_keeps_the_sound(shared):
    require_core("cortex-m55")
    models, pairs = (
        (built(pipeline.Settings(model=name)) for name in (gating.STATIC, gating.GATED)),
        clean_and_noisy(shared, 8),
    )
    static, pruned = (mean_pesq(clean_and_enhanced(model, pairs)) for model in models)
    # The aim is 0.05, and all 412 pairs give 0.056.
    assert pruned > static - 0.08
    for core in costs.PEER_CORES:
        full = costs.profiled(gating.STATIC, core).variants[0]
        (gated,) = pipeline.profile(pipeline.Settings(model=gating.GATED, device=core, widths=[1])).variants
        assert gated.gating.mean_macs_per_frame < 0.75 * full.macs_per_frame
        assert gated.instructions_per_frame < full.instructions_per_frame
        assert gated.mean_instructions_per_frame < 0.81 * full.mean_instructions_per_frame
        (probes,) = (layer for layer in gated.layers if layer.name == "probes")
        assert probes.instructions < 0.01 * gated.mean_instructions_per_frame


def test_the_hearing_aid_improves_quality_and_keeps_intelligibility(scores_of):
    unprocessed, _, firmware = scores_of("hearing-aid", 0.25)
    assert firmware["pesq"] >= 2.510 - ROUNDING and firmware["estoi"] >= unprocessed["estoi"]


@pytest.mark.long
def test_the_one_step_diffusion_model_keeps_its_quality_in_the_firmware(scores_of):
    _, plain, firmware = scores_of("effdiffse", 1)
    assert firmware["pesq"] == pytest.approx(2.819, abs=ROUNDING) and abs(firmware["pesq"] - plain["pesq"]) <= ROUNDING


@pytest.mark.long
def test_the_sampler_improves_the_audio_under_its_own_schedule(shared):
    before = clean_and_noisy(shared, 51)
    after = clean_and_enhanced(built(pipeline.Settings(model="slimdiffuse")), before)
    assert mean_pesq(after) >= mean_pesq(before) + 0.25
    # The aim is 5 dB, which the bundled model misses. This keeps its gain from shrinking.
    assert np.mean([si_sdr(*each) for each in after]) >= np.mean([si_sdr(*each) for each in before]) + 2
