"""SlimDiffuSE: the SDE and the network beside their published values, the search, and a tiny model from end to end."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from corpora import stirred
from stapes import pipeline
from stapes.audio.files import to_pcm
from stapes.audio.front_ends.framing import FloatFrameLoop, Framing
from stapes.audio.front_ends.noise_source import block_noise
from stapes.audio.front_ends.sde import Sde
from stapes.audio.metrics import si_sdr
from stapes.audio.streaming import enhance_samples
from stapes.export.denoiser import feed_of, in_onnx_runtime
from stapes.export.torch.own_networks import graph_of
from stapes.export.variant import Variant
from stapes.firmware_harness.building.image import build_image
from stapes.firmware_harness.runners.blocks import emulate_parts, whole_hop
from stapes.firmware_harness.targets.devices import find_device
from stapes.models.checkpoint import Checkpoint, ModelSpec
from stapes.models.ncsnpp import NCSNpp, doubled, halved
from stapes.models.slim import Slim
from stapes.pipeline.loading.build import built
from stapes.pipeline.loading.systems import firmware_systems
from stapes.pipeline.report.results import Report
from stapes.training.schedules import Search
from tflite_builder import Tflm
from torch.utils.flop_counter import FlopCounterMode

WIDTHS = (1.0, 0.5, 0.25)
FRONT_END = ModelSpec(architecture="slimdiffuse").front_end
SHORT_BLOCKS = FRONT_END.of(Framing(fft_size=126, hop=64), 16, FRONT_END.sde)
CLOCK_MHZ = 1000


@pytest.mark.parametrize(
    ("t", "published"),
    [
        (0.03, (0.955997, 0.018830, 0.114972)),
        (0.5, (0.472367, 0.121657, 0.339307)),
        (1, (0.223130, 0.388983, 1.072983)),
    ],
)
def test_the_sde_is_sgmses(t, published):
    assert (Sde().clean_share(t), Sde().sigma(t), Sde().diffusion(t)) == pytest.approx(published, abs=1e-6)


def test_the_exact_score_leads_the_sampler_to_the_clean_spectrum_in_sixty_calls():
    sde, times = Sde(), []
    clean, noisy = (block_noise(7, 0, (16, 64), draw) for draw in range(2))

    def exact(planes, t):
        times.append(t)
        output = t * (planes[0] + 1j * planes[1] - sde.mean(clean, noisy, t)) / sde.sigma(t) ** 2
        return np.stack([output.real, output.imag])

    sampler = FRONT_END.model_copy(update={"sde": sde}).sampler
    assert np.abs(sampler([exact] * 30)(noisy, 0) - clean).mean() < 0.02
    assert times == pytest.approx(np.linspace(1, 0.03, 30).repeat(2))
    first, again, other = (sampler([exact] * 3, seed)(noisy, 0) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_the_exact_score_points_to_the_clean_spectrum():
    sde = Sde()
    clean, noisy, x = (block_noise(7, 0, (4, 8), draw) for draw in range(3))
    score = (sde.mean(clean, noisy, 0.7) - x) / sde.sigma(0.7) ** 2
    np.testing.assert_allclose(sde.estimate(score, x, noisy, 0.7), clean, atol=1e-5)


def test_blocks_that_are_left_alone_give_the_audio_back(noisy):
    loop = FloatFrameLoop(FRONT_END, FRONT_END.through(lambda spectra, _: spectra))
    np.testing.assert_allclose(enhance_samples(noisy, loop, FRONT_END), noisy, atol=1e-5)


def test_the_papers_size_and_saving():
    with torch.device("meta"):
        network, macs = ModelSpec(architecture="slimdiffuse-paper").build(), {}
        for width in WIDTHS:
            with FlopCounterMode(display=False) as counter:
                network(torch.empty(1, 4, 256, 256), torch.empty(1), width)
            macs[width] = counter.get_total_flops() // 2
    assert sum(each.numel() for each in network.parameters()) == 65_590_822
    assert list(macs.values()) == pytest.approx([266.91e9, 67.15e9, 17.00e9], rel=0.02)
    search = Search(macs, float)
    assert 1 - search.macs((1,) + (0.5,) * 5 + (0.25,) * 24) / search.macs((1,) * 30) == pytest.approx(0.875, abs=0.005)


@pytest.mark.parametrize("width", WIDTHS)
def test_a_network_rebuilt_from_the_sliced_weights_is_the_same(width):
    sizes = {"bins": 64, "time_channels": 32}
    whole, alone = stirred(NCSNpp(channels=32, **sizes)), NCSNpp(channels=round(32 * width), **sizes)
    layers = ((name, each) for name, each in whole.named_modules() if isinstance(each, Slim))
    sliced = {f"{name}.{kind}": values for name, each in layers for kind, values in each.weights(width).items()}
    alone.load_state_dict(sliced | {"frequencies": whole.frequencies})
    inputs = torch.randn(1, 4, 64, 64), torch.tensor([0.4])
    torch.testing.assert_close(alone(*inputs), whole(*inputs, width))


def test_a_skips_weights_keep_their_meaning_at_every_width():
    layer = NCSNpp(channels=8).ups[-1].blocks[0][0].shortcut
    assert torch.equal(layer.weights(0.5)["weight"], layer.weight[:4, [0, 1, 2, 3, 8, 9, 10, 11]])


def test_upsampling_is_the_published_filter():
    x, taps = torch.randn(1, 1, 5, 6), torch.tensor([1.0, 3, 3, 1])
    published = torch.nn.functional.conv_transpose2d(x, torch.outer(taps, taps)[None, None] / 16, stride=2, padding=1)
    torch.testing.assert_close(doubled(x), published)


def test_both_resamplers_export():
    class Blurring(torch.nn.Module):
        def forward(self, planes, t, _width):
            return t * doubled(halved(planes))[:, :2]

    planes, exported = torch.randn(1, 4, 16, 64), Variant(graph_of(Blurring(), SHORT_BLOCKS, 1))
    np.testing.assert_allclose(in_onnx_runtime(exported)(planes.numpy(), 0.5), Blurring()(planes, 0.5, 1)[0], atol=1e-5)


def searching(seed):
    """Quality that falls with each narrower step, and with fewer steps."""
    harm = np.random.default_rng(seed).uniform(0, 0.03, 12)
    return Search(
        {each: round(16 * each**2) for each in WIDTHS}, lambda s: 3 - (1 - np.array(s)) @ harm[: len(s)] - 0.3 / len(s)
    )


@pytest.mark.parametrize("seed", range(10))
def test_the_greedy_search_takes_the_longest_tails_that_hold(seed):
    search = searching(seed)
    least = search.trial((1.0,) * 12).quality - 0.1
    accepted = search.greedy(12, least)
    assert all(each.quality >= least and list(each.schedule) == sorted(each.schedule)[::-1] for each in accepted)
    assert len(search.trials) <= 25 and accepted[-1].macs == min(each.macs for each in accepted) < accepted[0].macs
    last, tail = accepted[-1].schedule, accepted[-1].schedule.count(0.25)
    assert 0.5 not in last or search.trial(last[: 11 - tail] + (0.25,) * (tail + 1)).quality < least
    assert len({each.macs for each in search.thirds(12).values()}) == 1 and len(search.thirds(12)) == 6


def test_the_search_finds_a_wide_last_step_where_only_that_matters():
    search = Search({each: round(16 * each**2) for each in WIDTHS}, lambda s: s[-1] * (len(s) >= 6))
    search.with_fewer_steps(12, 0.9)
    holding = [each for each in search.trials.values() if each.quality >= 0.9]
    assert min(holding, key=lambda each: each.macs).schedule == (0.25,) * 5 + (1,)


@pytest.mark.parametrize("budget", [10, 60, 200])
def test_a_budget_is_kept_and_beats_any_one_width(budget):
    search = searching(budget)
    best, plain = search.within(12, budget), [(width,) * steps for width in WIDTHS for steps in (2, 4, 6, 12)]
    assert best.macs <= budget
    assert all(best.quality >= search.trial(each).quality for each in plain if search.macs(each) <= budget)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory, short_calibration, one_pair):
    root = tmp_path_factory.mktemp("tiny")
    sizes = {"channels": 8, "multipliers": (1,), "fold": 16}
    spec = ModelSpec(architecture="slimdiffuse", sizes=sizes, widths=(1, 0.5), front_end=SHORT_BLOCKS)
    Checkpoint(spec, stirred(spec.build())).save(root / "tiny.safetensors")
    audio = {"calib": short_calibration, "clean": one_pair[1], "noisy": one_pair[3], "waive_sound": True}
    device = {"device": "cortex-m4", "clock_mhz": CLOCK_MHZ}
    pipeline.fit(
        pipeline.Settings(model=root / "tiny.safetensors", schedule="1/3", out=root / "out", **audio, **device)
    )
    return root


@pytest.fixture(scope="module")
def model(tiny):
    return built(pipeline.Settings(model=tiny / "out"))


def test_every_exported_form_gives_the_networks_output(tiny, model, noisy):
    network = Checkpoint.load(tiny / "tiny.safetensors").network
    spectra, sde = SHORT_BLOCKS.analysed(noisy[: SHORT_BLOCKS.fft_size])[0], SHORT_BLOCKS.sde
    x = sde.start(spectra, partial(block_noise, 1, 0, spectra.shape))
    planes = np.stack(sde.planes(x, spectra, 1.0)).astype(np.float32)
    for index, (plain, quantized) in enumerate(zip(model.floats, model.quantized, strict=True)):
        wanted = network(torch.from_numpy(planes)[None], torch.ones(1), plain.variant.width)[0].detach().numpy()
        in_float = in_onnx_runtime(plain.variant)(planes, 1)
        in_firmware = model.host.stream(index).run(np.append(planes, np.float32(1))).view(np.float32)
        np.testing.assert_allclose(in_float, wanted, atol=1e-4)
        assert si_sdr(wanted.ravel(), in_firmware.ravel()) > 25
        for stored, ours in ((plain, in_float), (quantized, in_firmware)):
            feed = {name: each[None] for name, each in feed_of(stored.variant.graph, planes, 1).items()}
            (theirs,) = Tflm(stored.path.read_bytes()).run(feed, {}).values()
            assert si_sdr(theirs.ravel(), ours.ravel()) > 45


def test_the_firmware_follows_float_through_the_whole_sampler(tiny):
    (closeness,) = Report.model_validate_json(
        (tiny / "out/report.json").read_text()
    ).evaluation.furthest_from_float.values()
    assert min(closeness.values()) > 25


def test_the_harness_counts_a_whole_block_and_judges_the_schedule(tiny, model, noisy):
    report = Report.model_validate_json((tiny / "out/report.json").read_text())
    (wide, narrow), total, device = report.variants, report.sampling, find_device("cortex-m4")
    for figure, outside in (("macs", 0), ("instructions", total.loop_instructions), ("cycles", total.loop_cycles)):
        calls = 2 * getattr(wide, f"{figure}_per_frame") + 6 * getattr(narrow, f"{figure}_per_frame")
        assert getattr(total, figure) == calls + outside
    requests = [whole_hop(to_pcm(noisy[: SHORT_BLOCKS.hop]))]
    (pcm,), (counted,) = emulate_parts(build_image(model.library_for(device), device.processor), requests)
    assert pcm == to_pcm(firmware_systems(model)["schedule"]()()(noisy[: SHORT_BLOCKS.hop])).tobytes()
    assert abs(counted - total.instructions) < 0.02 * total.loop_instructions
    assert wide.deadline.used == narrow.deadline.used == pytest.approx(milliseconds := total.cycles / CLOCK_MHZ / 1000)
    assert total.shortfall == pytest.approx(milliseconds / (0.8 * total.hop_ms))
    assert "Under its schedule" in (tiny / "out/report.html").read_text()


def test_fit_goes_by_the_schedule(tiny):
    report = Report.model_validate_json((tiny / "out/report.json").read_text())
    assert [each.cycles for each in report.fitting.trials] == [report.sampling.cycles]
    assert report.fitting.most_cycles == pytest.approx(800 * CLOCK_MHZ * report.sampling.hop_ms / 1.3)
    assert report.conclusion()[0] == "The schedule fits cortex-m4."


def test_check_runs_the_folders_own_block_loop(cli, tiny, one_pair):
    shutil.copytree(tiny / "out", "out")
    flags = ["--baseline", "b.json", "--device", "cortex-m4", "--clock-mhz", CLOCK_MHZ, "--waive-sound", *one_pair]
    cli("check", "out", *flags, "--update")
    Path("out/schedule.json").write_text('{"widths": [0.5, 0.5]}')
    assert "follows another schedule" in cli("check", "out", *flags, status=1)


def test_a_searched_schedule_is_what_enhance_then_runs(cli, tiny, noisy, one_pair):
    assert "greedy" in cli("schedule", tiny / "out", "--steps", 4, "--runtime", "firmware", "--tolerance", 9, *one_pair)
    assert json.loads(Path("stapes-schedule/schedule.json").read_text())["widths"] == [0.5, 0.5]
    soundfile.write("in.wav", noisy, 16000)
    runs = {
        "searched": ["--schedule", "stapes-schedule"],
        "typed": ["--schedule", "0/2"],
        "own": [],
        "seeded": ["--seed", 1],
    }
    for name, flags in runs.items():
        cli("enhance", tiny / "out", "in.wav", f"{name}.wav", *flags)
    searched, typed, own, seeded = (Path(f"{name}.wav").read_bytes() for name in runs)
    assert searched == typed != own != seeded


def test_bad_schedules_are_refused(cli, tiny, deployed, one_pair):
    assert "must give the steps at w100/w50" in cli("evaluate", tiny / "out", "--schedule", "1/5/24", status=2)
    assert "no schedule fits" in cli("schedule", tiny / "out", "--budget", 1e-6, *one_pair, status=2)
    assert "has no sampler" in cli("schedule", deployed, status=2)
    assert "has no sampler" in cli("evaluate", deployed, "--schedule", "1/2/3", status=2)
