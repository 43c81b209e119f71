"""The manual's examples run, and its links resolve."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import JOHN, LJ, ROOT, UTTERANCE, VCTOOL, compute_metrics, copy_speaker, run_cli, run_shell
from vctool.cli.main import main

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("recipes/*/README.md")]


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture
def working_directory(tmp_path):
    copy_speaker(JOHN, tmp_path / "anna")
    copy_speaker(LJ, tmp_path / "ben", 5)
    shutil.copy(UTTERANCE, tmp_path / "hello.flac")
    return tmp_path


def test_readme_examples_convert_a_recording(working_directory):
    run_shell(
        "".join(block for block in read_code_blocks("README.md", "sh") if block.startswith("vctool")),
        cwd=working_directory,
    )
    before, after = (
        compute_metrics(path, LJ / UTTERANCE.name)["mcd_db"]
        for path in (UTTERANCE, working_directory / "hello-as-ben.wav")
    )
    assert after < before and (working_directory / "report.html").exists()


def test_python_examples_run(working_directory):
    (working_directory / "example.py").write_text(
        "".join(read_code_blocks("docs/python.md", "python") + read_code_blocks("docs/formats.md", "python"))
    )
    output = subprocess.check_output([sys.executable, "example.py"], cwd=working_directory, text=True).splitlines()
    converted, source = map(float, output[1].split())
    assert output[0] == "3 {}" and converted < source and output[4] == "0.025 True"


@pytest.mark.parametrize("command", main.commands)
def test_each_command_has_a_help_example_and_is_documented(command):
    assert f"vctool {command}" in run_cli(command, "--help").stdout.decode().partition("Example")[2]
    assert f"`{command}" in (ROOT / "docs/commands.md").read_text()


def test_shell_completes_command_names():
    variables = {"_VCTOOL_COMPLETE": "bash_complete", "COMP_WORDS": "vctool ev", "COMP_CWORD": "1"}
    assert subprocess.check_output([VCTOOL], env=os.environ | variables, text=True) == "plain,evaluate\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_and_anchors_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_documented_example_backend_works(working_directory):
    module, line = read_code_blocks("docs/architecture.md", "python")
    package = shutil.copytree(ROOT / "vctool", working_directory / "vctool")
    (package / "backends/offset.py").write_text(module)
    table = "BACKENDS = {\n"
    (package / "config/schema.py").write_text((package / "config/schema.py").read_text().replace(table, table + line))
    command = f"{sys.executable} -m vctool"
    run_shell(
        f"{command} train anna ben --backend offset -o m.npz; {command} convert m.npz hello.flac -o x.wav",
        cwd=working_directory,
    )
    before, after = (
        compute_metrics(path, LJ / UTTERANCE.name)["mcd_db"] for path in (UTTERANCE, working_directory / "x.wav")
    )
    assert after < before
    run_shell(
        f"{sys.executable} -m ruff check --config {ROOT}/pyproject.toml vctool/backends/offset.py",
        cwd=working_directory,
    )
