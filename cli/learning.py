"""The commands that learn from folders of speech and noise."""

import inspect
import os
import shlex
from annotationlib import Format
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .. import pipeline
from ..core.errors import InputError
from .options import FRONT_END, OPTIONS, PORTS, QUANTIZING, Runtime, with_settings
from .terminal import progress_bars, say, show

if TYPE_CHECKING:
    from ..pipeline.settings import Settings


def _folders(what: str) -> Any:
    return typer.Option(metavar="DIR", help=f"A folder of {what}. Repeat it for more; each gets an equal share.")


def _with_front_end(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command's last parameter gather the flags that describe a user's model."""
    *own, _ = inspect.signature(command, annotation_format=Format.FORWARDREF).parameters.values()
    names = (name for name in (*FRONT_END, *PORTS, "config") if name != "second_stage")
    kind = inspect.Parameter.KEYWORD_ONLY
    parameters = [*own, *(inspect.Parameter(name, kind, default=None, annotation=OPTIONS[name]) for name in names)]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    command.__dict__["__signature__"] = inspect.Signature(parameters)
    return command


@_with_front_end
def train(
    architecture: Annotated[
        str | None,
        typer.Argument(
            metavar="MODEL",
            help="An architecture, or module:factory. [default: stapes.toml's module:factory, or conv-fsenet]",
        ),
    ] = None,
    speech: Annotated[list[Path] | None, _folders("clean speech")] = None,
    noise: Annotated[list[Path] | None, _folders("noise")] = None,
    rir: Annotated[list[Path] | None, _folders("room responses")] = None,
    valid_speech: Annotated[
        list[Path] | None, _folders("validation speech (default: 5% of the training files)")
    ] = None,
    valid_noise: Annotated[list[Path] | None, _folders("validation noise (default: 5% of the training files)")] = None,
    clean: Annotated[list[Path] | None, _folders("the clean sides of pairs, in place of speech and noise")] = None,
    noisy: Annotated[list[Path] | None, _folders("their noisy sides")] = None,
    valid_clean: Annotated[list[Path] | None, _folders("clean validation audio (default: 5% of the pairs)")] = None,
    valid_noisy: Annotated[list[Path] | None, _folders("its noisy sides")] = None,
    out: Annotated[
        Path | None, typer.Option(help="The run's folder. A run that is there goes on. [default: runs/NAME]")
    ] = None,
    start_from: Annotated[
        str | None, typer.Option(metavar="MODEL", help="A bundled name or a checkpoint to fine-tune.")
    ] = None,
    open_share: Annotated[float | None, typer.Option(help="The share of gates to keep open. [default: 0.14]")] = None,
    widths: Annotated[list[float] | None, typer.Option("--width", metavar="W", help="[default: the model's]")] = None,
    steps: Annotated[int | None, typer.Option(help="[default: 15000]")] = None,
    batch_size: Annotated[int | None, typer.Option(help="[default: 16]")] = None,
    seconds: Annotated[float | None, typer.Option(help="The length of an example. [default: 2.5]")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="[default: 0.002]")] = None,
    sizes: Annotated[
        list[str] | None,
        typer.Option("--size", metavar="KEY=N", help="A size or a switch, as in channels=8,12 or snake=0."),
    ] = None,
    optimiser: Annotated[str | None, typer.Option(metavar="muon|adam", help="[default: muon]")] = None,
    condition_weight: Annotated[float | None, typer.Option(help="EffDiffSE+'s first loss. [default: 0.3]")] = None,
    waveform_weight: Annotated[float | None, typer.Option(help="Its second. [default: 1]")] = None,
    perceptual_weight: Annotated[float | None, typer.Option(help="The other models' loss, added. [default: 1]")] = None,
    own_states: Annotated[
        float | None, typer.Option(help="The share of SlimDiffuSE's states made from its own estimate. [default: 0]")
    ] = None,
    validate_every: Annotated[int | None, typer.Option(help="[default: 1000]")] = None,
    validation_clips: Annotated[int | None, typer.Option(help="[default: 48]")] = None,
    seed: Annotated[int | None, typer.Option(help="[default: 0]")] = None,
    **front_end: Any,
) -> None:
    """Train an architecture or your own torch model, on a GPU if there is one, and under torchrun on many.

    Speech, noise and rooms are mixed on the fly. Recorded pairs are taken as they are.
    """
    flags = {name: value for name, value in locals().items() if value is not None}
    from ..core.formats import parse_fields

    name, spec = _to_train(architecture, widths, sizes, front_end)
    training_flags = {name: flags[name] for name in pipeline.TrainingSettings.model_fields if name in flags}
    training = parse_fields(pipeline.TrainingSettings, training_flags, "the flags")

    def report(validation: pipeline.Validation) -> None:
        widths = (
            f"width {width:g}: " + ", ".join(f"{name} {value:.3f}" for name, value in scores.items())
            for width, scores in validation.scores.items()
        )
        say([f"step {validation.step}: validation loss {validation.loss:.4f}", *(f"  {line}" for line in widths)])

    with progress_bars() as progress:
        checkpoint = pipeline.train(spec, training, out or Path("runs", name), progress, report)
    if os.environ.get("RANK", "0") == "0":
        command = shlex.join(["stapes", "deploy", checkpoint.as_posix()])
        say([f"The best checkpoint is {checkpoint}. To deploy it:", f"  {command}"])


def _to_train(
    model: str | None, widths: list[float] | None, sizes: list[str] | None, front_end: dict[str, Any]
) -> tuple[str, Any]:
    """The run's usual name, and an architecture's spec or a user's model's settings."""
    from ..core.formats import parse_fields
    from ..pipeline.commands.training import run_name_of

    if model is None or run_name_of(model):
        settings = pipeline.Settings.load(model=model, widths=widths, **front_end)
        if name := run_name_of(str(settings.model)):
            if sizes:
                raise InputError(f"--size is for Stapes's architectures; set the sizes of {settings.model} in its code")
            return name, settings
    if stated := [name for name, value in front_end.items() if value is not None and name != "config"]:
        flag = stated[0].replace("_", "-").replace("states", "state")
        raise InputError(f"--{flag} is for your own model, named as module:factory; an architecture has its front end")
    given = (each.partition("=")[::2] for each in sizes or ())
    fields = {
        "architecture": model,
        "widths": widths,
        "sizes": {key.strip(): value.split(",") if "," in value else value for key, value in given},
    }
    spec = parse_fields(pipeline.ModelSpec, {key: value for key, value in fields.items() if value}, "the flags")
    return spec.architecture, spec


@with_settings("widths", *QUANTIZING, default_model="conv-fsenet-dyncp")
def probe(
    settings: Settings,
    speech: Annotated[list[Path], typer.Option(metavar="DIR", help="Clean speech, with a folder for each speaker.")],
    noise: Annotated[list[Path], typer.Option(metavar="DIR", help="Noise, with a folder for each category.")],
    speakers: Annotated[Path | None, typer.Option(metavar="CSV", help="Columns speaker, gender and accent.")] = None,
    noise_groups: Annotated[Path | None, typer.Option(metavar="CSV", help="Columns category and group.")] = None,
    valid_speech: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="Speakers to score on. [default: a fifth of them]")
    ] = None,
    valid_noise: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="Noise to score on. [default: a fifth of the files]")
    ] = None,
    targets: Annotated[
        list[str] | None, typer.Option("--target", help="One to fit; repeat it for more. [default: all]")
    ] = None,
    minutes: Annotated[float | None, typer.Option(help="The length of the labelled stream. [default: 24]")] = None,
    out: Annotated[Path | None, typer.Option(help="[default: stapes-probes]")] = None,
    seed: Annotated[int | None, typer.Option(help="[default: 0]")] = None,
) -> None:
    """Fit linear probes on a gated model's masks, for the firmware to compute."""
    flags = {name: value for name, value in locals().items() if value is not None and name != "settings"}
    from ..core.formats import parse_fields

    asked = parse_fields(pipeline.ProbeSettings, flags, "the flags")
    with progress_bars() as progress:
        report = pipeline.probe(settings, asked, progress)
    show(report.tables())
    say([*report.summary(), f"Wrote {asked.out}. To compile the probes in, give deploy --probes {asked.out}."])


@with_settings("clean", "noisy", "widths", "seed", *QUANTIZING, default_model="slimdiffuse")
def schedule(
    settings: Settings,
    runtime: Annotated[Runtime, typer.Option(help="Search on the float model, or the quantized one.")] = Runtime.float,
    steps: Annotated[int, typer.Option(help="Of the full sampler, against which all are judged.")] = 30,
    tolerance: Annotated[float | None, typer.Option(help="The PESQ that may be lost. [default: 0.1]")] = None,
    budget: Annotated[float | None, typer.Option(metavar="GMAC/S", help="Find the best within this instead.")] = None,
    out: Annotated[Path, typer.Option()] = Path("stapes-schedule"),
) -> None:
    """Search a diffusion sampler's widths and steps, on validation audio."""
    with progress_bars() as progress:
        report = pipeline.schedule(
            settings, out, progress, runtime=runtime.value, steps=steps, tolerance=tolerance, budget=budget
        )
    show([report.table()])
    say([f"Wrote {out}. To use the chosen schedule, give --schedule {out}."])
