import re
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
import soundfile

from tests.support import JOHN, LJ, ROOT, read_samples, require_programs, run_shell

pytestmark = require_programs("make")


@pytest.fixture
def arctic_server(tmp_path):
    """The URL of a loopback server for archives with the layout of CMU ARCTIC."""
    for name, speaker in (("bdl", JOHN), ("slt", LJ)):
        directory = tmp_path / "site" / f"cmu_us_{name}_arctic"
        (directory / "wav").mkdir(parents=True)
        for index in range(1, 5):
            soundfile.write(
                directory / "wav" / f"arctic_a{index:04d}.wav", read_samples(speaker / f"s0{index}.flac"), 16000
            )
        with tarfile.open(f"{directory}.tar.bz2", "w:bz2") as archive:
            archive.add(directory, directory.name)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@require_programs("curl")
def test_arctic_recipe_downloads_runs_in_parallel_and_is_then_up_to_date(tmp_path, arctic_server):
    make = f"make -j4 -C {ROOT}/recipes/arctic SENTENCES=2 TEST_RANGE='3 4' OUT={tmp_path}/out"
    make += " TRAIN_OPTIONS=--backend=gmm"
    download = f"{make} URL={arctic_server} DOWNLOADS={tmp_path}/downloads"
    assert "MCD, dB" in run_shell(download).stdout
    assert sorted(path.name for path in (tmp_path / "out/converted").iterdir()) == [
        "arctic_a0003.wav",
        "arctic_a0004.wav",
    ]
    assert "Nothing to be done" in run_shell(download).stdout

    (tmp_path / "downloads/cmu_us_bdl_arctic/wav/arctic_a0001.wav").touch()
    messages = run_shell(download).stderr
    assert "2 up to date" in messages and not re.search(r"\d+ analysed", messages)
    assert "Nothing to be done" in run_shell(download).stdout
    assert "2 up to date" in run_shell(f"{make} CORPUS={tmp_path}/site {tmp_path}/out/source.extracted").stderr
