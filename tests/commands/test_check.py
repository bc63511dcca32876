"""The CI gate, on models that were really damaged."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import soundfile
import yaml
from stapes import pipeline
from stapes.export.tflite.reader import read_tflite_file
from stapes.export.tflite.writer import write_tflite
from stapes.graph.ir import Node, Quantization, Tensor
from stapes.pipeline.loading.model import BUNDLED_AUDIO
from stapes.pipeline.measure import scoring

DEMO, EXAMPLE = BUNDLED_AUDIO / "demo", Path(__file__).parents[2] / "examples/github_actions/stapes.yml"
CHECK = ("check", "out", "--baseline", "base.json", "--device", "stm32f407")
INT8 = Path("out/tflite/w25_int8.tflite")


@pytest.fixture(scope="module")
def narrow(deployed, tmp_path_factory):
    return pipeline.quantize(pipeline.Settings(model=deployed, widths=[0.25], out=tmp_path_factory.mktemp("narrow")))


@pytest.fixture(autouse=True)
def baseline(cli, narrow):
    shutil.copytree(narrow, "out")
    cli(*CHECK, "--update")


def damage(change):
    variant = read_tflite_file(INT8)
    change(variant.graph, {node.name: node for node in variant.graph.nodes})
    INT8.write_bytes(write_tflite(variant))


def edit_baseline(change):
    fields = json.loads(Path("base.json").read_text())
    change(fields)
    Path("base.json").write_text(json.dumps(fields, indent=1).replace("\n", "\r\n"), encoding="utf-8-sig")


def test_an_unchanged_model_passes_with_no_tolerance_and_an_empty_cache(cli, monkeypatch):
    written = Path("base.json").read_text()
    assert sum('"blocks.3.expand"' in line and '"weights"' in line for line in written.splitlines()) == 1
    edit_baseline(lambda fields: fields.update(tolerances=dict.fromkeys(fields["tolerances"], 0)))
    monkeypatch.setenv("STAPES_CACHE", "empty cache")
    printed = cli(*CHECK, "--calib", "is not read", "--junit", "junit.xml", "--summary", "summary.md")
    assert "passes the check" in printed and not Path("empty cache/quantize").exists()
    assert ElementTree.parse("junit.xml").getroot().get("failures") == "0"
    assert "| w25 PESQ |" in Path("summary.md").read_text()
    cli(*CHECK, "--update")
    assert set(json.loads(Path("base.json").read_text())["tolerances"].values()) == {0}


def test_coarser_weights_fail_and_name_their_layer(cli):
    def coarsen(_graph, nodes):
        weights = nodes["front"].inputs[1]
        weights.data = weights.data // 48 * 48 + 24

    damage(coarsen)
    printed = cli(*CHECK, "--junit", "junit.xml", "--summary", "summary.md", status=1)
    failures = [each.get("message") for each in ElementTree.parse("junit.xml").iter("failure")]
    scores = [each for each in failures if "the tolerance is" in each]
    assert all(each in printed and each.endswith("The weights changed in front.") for each in scores)
    assert any(each.startswith("w25: PESQ went from") for each in failures) and any(
        "Listen to" in each for each in failures
    )
    assert "fails the check" in Path("summary.md").read_text()


def test_a_wrong_scale_fails_and_names_its_layer(cli):
    def saturate(_graph, nodes):
        logits = nodes["back"].output
        logits.quantization = Quantization.per_tensor(logits.quant.scale / 8, logits.zero)

    damage(saturate)
    assert "the output's scale changed in back (x0.1" in cli(*CHECK, status=1)


def test_added_work_fails_and_names_its_layer_as_text(cli):
    name = "<extra> | \x07 & [layer](x)"

    def add_layer(graph, nodes):
        last = nodes["back"]
        source, weights, bias = last.inputs
        scales = Quantization(np.array([1 / 64], np.float32))
        identity = replace(
            weights, name="identity", shape=(128, 128), data=64 * np.eye(128, dtype=np.int8), quantization=scales
        )
        zeros = replace(
            bias,
            name="zeros",
            shape=(128,),
            data=np.zeros(128, np.int32),
            quantization=Quantization(scales.scales * source.quant.scale),
        )
        last.inputs[0] = replace(source, name=name)
        graph.nodes.insert(graph.nodes.index(last), Node("dense", [source, identity, zeros], last.inputs[0]))

    damage(add_layer)
    assert "MACs went from 214,976 to 231,360 (+16,384, +7.6%" in cli(
        *CHECK, "--junit", "j.xml", "--summary", "s.md", status=1
    )
    failed = {
        case.get("name"): case[0].text
        for case in ElementTree.parse("j.xml").iter("testcase")
        if case[0].tag == "failure"
    }
    assert set(failed) == {"instructions, worst frame", "cycles, worst frame (estimate)", "flash", "MACs"}
    assert all("It grew in <extra> | ? & [layer](x)" in text for text in failed.values())
    assert "<extra>" not in Path("s.md").read_text() and "[layer]" not in Path("s.md").read_text()


def test_one_bad_clip_fails_though_the_means_hold(cli):
    def remember_better(fields):
        worst = fields["widths"]["w25"]["least_improved_db"]
        worst[min(worst, key=worst.get)] += 2
        worst[max(worst, key=worst.get)] += 2

    edit_baseline(remember_better)
    problems = [line for line in cli(*CHECK, status=1).splitlines() if "went from" in line]
    assert len(problems) == 1 and "worst clips" in problems[0]


def test_a_tighter_budget_or_a_lost_width_fails(cli):
    printed = cli(*CHECK, "--flash-share", "20%", status=1)
    assert "verdict went from fits to over" in printed and "No width fits stm32f407." in printed
    edit_baseline(lambda fields: fields["widths"].update(w50=fields["widths"]["w25"]))
    assert "w50: the width went from present to missing" in cli(*CHECK, status=1)
    cli(*CHECK, "--width", 0.25)


def test_a_baseline_from_elsewhere_is_an_error(cli):
    shutil.copytree(DEMO, "audio")
    audio = ("--clean", "audio/clean", "--noisy", "audio/noisy")
    cli(*CHECK, *audio)
    samples, rate = soundfile.read("audio/noisy/water.flac")
    soundfile.write("audio/noisy/water.flac", 0.9 * samples, rate)
    assert "scored on other audio" in cli(*CHECK, *audio, status=2)
    assert "its name is stm32f407, not stm32h743" in cli(*CHECK[:4], status=2)
    assert "its clock_mhz is 168.0, not 84.0" in cli(*CHECK, "--clock", "84 MHz", status=2)
    assert "write it with --update" in cli("check", "out", "--baseline", "missing.json", status=2)
    Path("mine.txt").write_text("my notes")
    assert "mine.txt" in cli("check", "out", "--baseline", "mine.txt", "--update", status=2)
    assert "not written by Stapes" in cli(*CHECK, "--junit", "mine.txt", status=2)
    assert Path("mine.txt").read_text() == "my notes"
    edit_baseline(lambda fields: fields.update(format=3))
    assert "cannot read format 3" in cli(*CHECK, status=2)


def test_the_github_actions_example_runs():
    (step,) = (
        each for each in yaml.safe_load(EXAMPLE.read_text())["jobs"]["check"]["steps"] if each.get("name") == "Check"
    )
    Path("stapes.toml").write_text('model = "out"\ndevice = "stm32f407"\n')
    Path("base.json").rename("stapes-baseline.json")
    Path("step summary").touch()
    environment = {"GITHUB_STEP_SUMMARY": "step summary", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-e", "-c", step["run"]], env=os.environ | environment, check=True)
    assert "passes" in Path("step summary").read_text()
    assert Path("stapes.xml").is_file() and Path("stapes-out/report.html").is_file()


@pytest.mark.long
def test_scoring_on_a_dask_cluster_gives_the_same(cli, monkeypatch):
    import distributed

    monkeypatch.setenv("STAPES_CACHE", str(Path("empty cache").absolute()))
    monkeypatch.setattr(scoring, "CLIPS_PER_TASK", 1)
    edit_baseline(lambda fields: fields.update(tolerances=dict.fromkeys(fields["tolerances"], 0)))
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        cli(*CHECK, "--dask", cluster.scheduler_address)
        with distributed.Client(cluster) as client:
            assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 2


def test_a_quieter_model_fails(cli):
    def halve(graph, _nodes):
        mask = graph.plain_outputs[0]
        scaled = replace(mask, quantization=Quantization.per_tensor(1 / 256, -128))
        half = Tensor.constant("half", np.array([64], np.int8), Quantization.per_tensor(1 / 128, 0))
        graph.nodes.append(Node("mul", [mask, half], scaled))
        mask.name, graph.outputs[0] = "whole", scaled

    damage(halve)
    assert "speech level, dB went from" in cli(*CHECK, status=1)

    def as_format_1(fields):
        fields["format"] = 1
        del fields["image"], fields["widths"]["w25"]["speech_levels_db"]

    edit_baseline(as_format_1)
    assert "speech level, dB went from" in cli(*CHECK, status=1)


def test_a_model_that_loses_its_treble_fails(cli):
    def close_top_bins(_graph, nodes):
        nodes["back"].inputs[2].data = np.where(np.arange(257) < 176, nodes["back"].inputs[2].data, -(2**20)).astype(
            "i4"
        )

    damage(close_top_bins)
    assert "bandwidth: speech at 5500-7000 Hz, dB went from" in cli(*CHECK, status=1)


@pytest.mark.parametrize(("new_name", "complaint"), [("flsh", "flsh: unknown name"), (None, "has no flash for w25")])
def test_a_cost_that_is_misspelt_or_lost_is_refused(cli, new_name, complaint):
    def rename(fields):
        costs = fields["widths"]["w25"]["costs"]
        costs.update({new_name: costs["flash"]} if new_name else {})
        del costs["flash"]

    edit_baseline(rename)
    assert complaint in cli(*CHECK, status=2)


@pytest.mark.parametrize(
    ("name", "change", "complaint"),
    [
        ("stapes.c", None, "has lost firmware/stapes.c"),
        ("stapes_network.c", lambda text: text[: len(text) // 2], "stapes_network.c is cut short"),
        ("board/stapes_self_test.c", lambda text: "", "stapes_self_test.c is cut short"),
        ("stapes.c", lambda text: text.replace("void stapes_reset", "void reset"), "does not build and run"),
        ("stapes.c", lambda text: text.replace("1)), FINE_BITS)", "1)), FINE_BITS + 1)"), "gives other output"),
        (
            "stapes.c",
            lambda text: text.replace(
                "int boost = front_join", "for (volatile int i = 0; i < 4000; i++) {}\nint boost = front_join"
            ),
            "instructions, worst frame went from",
        ),
    ],
)
def test_the_folders_own_c_is_built_and_run(cli, name, change, complaint):
    cli("compile", "out", "--out", "out", "--device", "stm32f407")
    cli(*CHECK)
    path = Path("out/firmware", name)
    path.write_text(change(path.read_text())) if change else path.unlink()
    assert complaint in cli(*CHECK, status=1)


def test_an_image_that_no_longer_fits_flash_fails(cli, deployed):
    check = "check", deployed, "--baseline", "all.json"
    cli(*check, "--update")
    assert "The image with every width: flash" in cli(*check, "--flash-share", 0.37, status=1)
