"""Opens the audio that a run's settings name, and sets some apart to validate on."""

from pathlib import Path

from ..audio.front_ends.base import BaseFrontEnd
from ..core.progress import Progress
from .corpus import Corpus, Reader
from .examples import ExampleMixer
from .pairs import PairExamples, listed_pairs
from .settings import TrainingSettings
from .validation import Validator, mixed_clips, paired_clips

Examples = ExampleMixer | PairExamples


def open_data(
    front_end: BaseFrontEnd, channels: int, settings: TrainingSettings, progress: Progress
) -> tuple[Examples, Validator]:
    """Give the batches to train on, and the validator. Only pairs can have several `channels`."""
    read, least_seconds = Reader(front_end.sample_rate), 2 * settings.seconds
    sizes = settings.model_dump(include={"batch_size", "seconds", "seed"})

    def load(folders: list[Path]) -> Corpus:
        return Corpus.listed(folders, read, least_seconds, progress)

    def load_pairs(clean: list[Path], noisy: list[Path]) -> Corpus:
        return listed_pairs(clean, noisy, front_end.sample_rate, channels, least_seconds, progress)

    def train_and_valid(folders: list[Path], valid_folders: list[Path]) -> tuple[Corpus, Corpus]:
        return (load(folders), load(valid_folders)) if valid_folders else load(folders).split()

    if settings.clean:
        pairs = load_pairs(settings.clean, settings.noisy)
        pairs, valid = (
            (pairs, load_pairs(settings.valid_clean, settings.valid_noisy)) if settings.valid_clean else pairs.split()
        )
        clips = paired_clips(front_end, valid, settings.validation_clips)
        return PairExamples(front_end, pairs, **sizes), Validator(front_end, clips)
    rooms = load(settings.rir) if settings.rir else None
    if settings.valid_clean:
        noise, speech = load(settings.noise), load(settings.speech)
        clips = paired_clips(
            front_end, load_pairs(settings.valid_clean, settings.valid_noisy), settings.validation_clips
        )
    else:
        noise, valid_noise = train_and_valid(settings.noise, settings.valid_noise)
        speech, valid_speech = train_and_valid(settings.speech, settings.valid_speech)
        clips = mixed_clips(front_end, valid_speech, valid_noise, settings.validation_clips)
    return ExampleMixer(front_end, speech, noise, rooms, **sizes), Validator(front_end, clips)
