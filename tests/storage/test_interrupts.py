"""An interruption inside one of an encoder's callbacks still stops the write."""

import signal
from itertools import count

import numpy as np
import pytest

from vctool.audio.file_adapters import Sink
from vctool.storage.audio_writing import write_audio


@pytest.mark.parametrize("container", ["wav", "flac", "ogg", "mp3", "m4a", "mkv"])
def test_sigint_during_any_write_leaves_no_file(tmp_path, monkeypatch, container):
    blocks = np.random.default_rng(0).normal(0, 0.1, (2, 3000))
    write = Sink.write

    def write_file(interrupted_call):
        calls = count()

        def write_or_interrupt(sink, data):
            if next(calls) == interrupted_call:
                signal.raise_signal(signal.SIGINT)
            return write(sink, data)

        monkeypatch.setattr(Sink, "write", write_or_interrupt)
        write_audio(tmp_path / "out", blocks, 16000, container=container)
        return next(calls)

    call_count = write_file(None)
    assert call_count > 1
    (tmp_path / "out").unlink()
    for call_index in range(call_count):
        with pytest.raises(KeyboardInterrupt):
            write_file(call_index)
        assert not list(tmp_path.iterdir())
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
