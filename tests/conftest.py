import os
import shutil
import signal

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("PYTHON_CPU_COUNT", "1")  # Child processes default to one job, as xdist uses every core.

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from tests.support import JOHN, LJ, TIMEOUT_SECONDS, UTTERANCE, run_cli

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# A background job ignores SIGINT, and the subprocesses that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared_directory(tmp_path_factory):
    """A temporary directory that is common to all xdist workers of this run."""
    base = tmp_path_factory.getbasetemp()
    directory = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "shared"
    directory.mkdir(exist_ok=True)
    return directory


@pytest.fixture(scope="session", autouse=True)
def feature_cache(shared_directory):
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Otherwise every subprocess compiles vctool again.
    os.environ["VCTOOL_CACHE"] = str(shared_directory / "cache")


@pytest.fixture(scope="session")
def build_shared_output(shared_directory):
    """A function that runs `vctool ARGUMENTS -o NAME` once across all xdist workers, and returns the output's path.

    The command's standard error is saved beside the output, with the suffix `.log`. Tests must not modify either.
    """

    def build_output(name, *arguments):
        path = shared_directory / name
        log_path = path.with_suffix(".log")
        with FileLock(shared_directory / f"{name}.lock"):
            if not log_path.exists():
                log_path.write_text(run_cli(*arguments, "-o", path).stderr)
        return path

    return build_output


@pytest.fixture(scope="session")
def training_ids_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("ids") / "ids.txt"
    path.write_text("s01\ns02\ns03\ns04\n")
    return path


@pytest.fixture(scope="session")
def alignment_path(build_shared_output, training_ids_path):
    """Four utterances of JOHN, aligned with those of LJ."""
    return build_shared_output("alignment.npz", "align", JOHN, LJ, "--ids", training_ids_path)


@pytest.fixture(scope="session")
def model_path(build_shared_output, alignment_path):
    """An ensemble model from JOHN to LJ."""
    return build_shared_output("model.npz", "train", alignment_path, "--backend=ensemble")


@pytest.fixture(scope="session")
def gmm_model_path(build_shared_output, alignment_path):
    """A gmm model from JOHN to LJ."""
    return build_shared_output("gmm.npz", "train", alignment_path, "--backend=gmm")


@pytest.fixture(scope="session")
def neural_model_path(build_shared_output, training_ids_path):
    """A neural model of LJ."""
    return build_shared_output("neural.npz", "train", LJ, "--ids", training_ids_path, "--backend=neural")


@pytest.fixture(scope="session")
def converted_path(build_shared_output, model_path):
    """UTTERANCE, converted by the ensemble model."""
    return build_shared_output("converted-utterance.wav", "convert", model_path, UTTERANCE)


@pytest.fixture(scope="session")
def converted_directory(build_shared_output, model_path):
    """All of JOHN, converted by the ensemble model."""
    return build_shared_output("converted", "convert", model_path, JOHN)


@pytest.fixture(scope="module", params=["chromium", "firefox-esr"])
def browser(request):
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which(request.param)):
        pytest.skip(f"not installed: {request.param}")
    options = {"executable_path": program, "timeout": 1000 * TIMEOUT_SECONDS}
    with sync_playwright() as playwright:
        if request.param == "chromium":
            instance = playwright.chromium.launch(**options)
        else:
            instance = playwright.firefox.launch(channel="moz-firefox", **options)
        with instance:
            yield instance


@pytest.fixture
def page(browser):
    """A browser tab, in which any script error fails the test."""
    with browser.new_context() as context:
        errors = []
        tab = context.new_page()
        tab.set_default_timeout(120_000)
        tab.on("pageerror", lambda error: errors.append(error))
        yield tab
        assert not errors
