"""`--ram` and `--flash`: a budget in bytes."""

import pytest
from stapes.core.errors import InputError
from stapes.firmware_harness.targets.budget import memory_limits
from stapes.pipeline.settings import Settings


def allowed(settings):
    return settings.budget.allowed_ram, settings.budget.allowed_flash


def test_bytes_are_allowed_exactly_and_beat_a_share_in_the_file(tmp_path):
    config = tmp_path / "stapes.toml"
    config.write_text('device = "stm32f407"\nram_share = 0.25\nflash = "100 KiB"\nflash_share = 0.5\n')
    part = Settings(device="stm32f407").budget
    assert allowed(Settings.load(config)) == (part.ram // 4, 102_400)
    assert allowed(Settings.load(config, ram="40001", flash="150kB")) == (40_001, 150_000)
    assert allowed(Settings.load(config, flash_share="25%")) == (part.ram // 4, part.flash // 4)


def test_a_bare_core_is_judged_only_by_the_bytes_given():
    assert allowed(Settings(device="cortex-m4")) == (None, None)
    device = Settings(device="cortex-m4", flash="1kB", clock_mhz=64).budget
    verdicts = [[(each.name, each.verdict) for each in memory_limits(device, 10**9, 400, size)] for size in (600, 601)]
    assert verdicts == [[("flash", "fits")], [("flash", "over")]]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"device": "stm32f407", "flash": "2MB"}, "2,000,000 bytes of flash is more than the 1,048,576"),
        ({"device": "host", "ram": "40kB"}, "the host has no RAM to budget"),
        ({"ram": "0"}, "at least one byte"),
        ({"ram": "-4kB"}, "not a size"),
        ({"flash": "50%"}, "not a size"),
        ({"flash": "0.5"}, "at least one byte"),
        ({"ram": "4kB", "ram_share": "0.5"}, "give one of them"),
    ],
)
def test_bytes_that_make_no_sense_are_refused(flags, message):
    with pytest.raises(InputError, match=message):
        allowed(Settings.load(**flags))
