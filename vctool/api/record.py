"""`record`: recording prompts, one file each."""

import logging
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click

from vctool.audio.waveform import Audio
from vctool.batch.report import PathLike, Report
from vctool.errors import UsageError
from vctool.streaming.devices import Device, find_device
from vctool.streaming.recorder import (
    ENGLISH_PROMPTS,
    compute_prompt_id,
    find_recorded_ids,
    read_prompts,
    record_utterance,
    save_recording,
)

log = logging.getLogger(__name__)


def _read_choice(question: str) -> str:
    """Return the first letter of the reply. click.prompt would not distinguish Ctrl-C from the end of input."""
    click.echo(f"{question} ", nl=False, err=True)
    return input().strip().lower()[:1]


def _record_until_accepted(device: Device) -> Audio | None:
    """Record until the user keeps a recording. Return None if they skip the prompt."""
    while True:
        audio, faults = record_utterance(device, lambda: _read_choice("  Recording. Enter stops:"))
        choices = "Enter retakes, k keeps it, s skips:" if faults else "Enter keeps it, r retakes, s skips:"
        choice = _read_choice(f"  {'; '.join(faults).capitalize() or 'Good'}. {choices}")
        if choice == "s":
            return None
        if len(audio.samples) and choice != "r" and (choice == "k" or not faults):
            return audio


def record(folder: PathLike, *, prompts: Sequence[str] | None = None, input: str | None = None) -> Report:
    """Show each prompt that the directory `folder` has no recording of, and record it from the `input` device.

    `prompts` defaults to the built-in English sentences. `input` is a device's index or partial name.
    """
    directory = Path(folder)
    texts = read_prompts(ENGLISH_PROMPTS) if prompts is None else prompts
    if not texts:
        raise UsageError("there are no prompts")
    if any(unicodedata.category(character) == "Cs" for text in texts for character in text):
        raise UsageError("the prompts are not UTF-8 or UTF-16 text; save them as UTF-8")
    prompts_by_id = {compute_prompt_id(text): text for text in texts}
    device = find_device(input, "input")
    directory.mkdir(parents=True, exist_ok=True)
    recorded_ids = find_recorded_ids(directory)
    report = Report(up_to_date=len(prompts_by_id.keys() & recorded_ids))
    click.echo(f"Recording from {device['name']}. {report.up_to_date} of {len(prompts_by_id)} are done.", err=True)
    with suppress(EOFError):
        for number, (prompt_id, text) in enumerate(prompts_by_id.items(), 1):
            if prompt_id in recorded_ids:
                continue
            click.echo(f"\n{number}/{len(prompts_by_id)}  {text}", err=True)
            if (choice := _read_choice("  Enter records, s skips, q stops:")) == "q":
                break
            if choice != "s" and (audio := _record_until_accepted(device)):
                if (path := save_recording(directory, text, audio)).stem != prompt_id:
                    log.warning(
                        "%s.wav was created by another process, so this recording is saved as %s", prompt_id, path
                    )
                report.written += 1
            recorded_ids = find_recorded_ids(directory)  # another process may be recording into the same directory
    return report
