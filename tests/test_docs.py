"""Runs every example, and every ```python and ```sh block of the README and the docs."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT_DIRECTORY = Path(__file__).parents[1]
PAGE_PATHS = [ROOT_DIRECTORY / "README.md", *sorted(ROOT_DIRECTORY.glob("docs/*.md"))]
LANGUAGES_PATH = ROOT_DIRECTORY / "docs/languages.md"
EXAMPLE_PATHS = sorted(ROOT_DIRECTORY.glob("examples/*.py"))
CODE_BLOCK_PATTERN = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
# A block with a title is also written to a file of that name.
FILE_BLOCK_PATTERN = re.compile(r'^```python title="(.+?)"\n(.*?)^```$', re.MULTILINE | re.DOTALL)
# Installation and test commands are skipped, since CI runs them itself.
SETUP_COMMAND_PATTERN = re.compile(
    r"(pip|uv|git|pytest|ruff|mypy|source|\.|(\./)?\.ci/run|python3? -m (pip|venv|pytest))(\s|$)"
)


def convert_to_script(page):
    """Return the code blocks of `page` as one Python program whose line numbers equal those of `page`."""
    script = ""
    for block in CODE_BLOCK_PATTERN.finditer(page):
        indent, language, code = block.groups()
        lines = [line.removeprefix(indent) for line in code.splitlines()]
        script += "\n" * (page.count("\n", 0, block.start(3)) - script.count("\n"))
        if language == "python":
            script += "\n".join(lines)
        elif language == "sh":
            commands = "\n".join(line for line in lines if not SETUP_COMMAND_PATTERN.match(line))
            script += f"__import__('subprocess').run(['bash', '-eo', 'pipefail', '-c', {commands!r}], check=True)"
    return script


def run_script(script, working_directory):
    environment = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "MPLBACKEND": "Agg",
    }
    process = subprocess.run(
        [sys.executable, script],
        cwd=working_directory,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    print(process.stdout)
    assert process.returncode == 0, process.stderr[-4000:]


def run_page(name, text, tmp_path):
    (tmp_path / f"{name}.py").write_text(convert_to_script(text), encoding="utf-8")
    (tmp_path / "work").mkdir(exist_ok=True)
    for file_name, code in FILE_BLOCK_PATTERN.findall(text):
        (tmp_path / "work" / file_name).write_text(code, encoding="utf-8")
    run_script(tmp_path / f"{name}.py", tmp_path / "work")


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGE_PATHS if page != LANGUAGES_PATH], ids=lambda page: page.name)
def test_page_code_blocks_run(page, tmp_path, request):
    if page.name == "cross-encoder.md":
        request.getfixturevalue("transformer_extra")
    run_page(page.name, page.read_text(encoding="utf-8"), tmp_path)


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_languages_page_fine_tunes_above_training_from_scratch(transformer_extra, corpora_directory, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/ocnli").symlink_to(corpora_directory / "ocnli")
    run_page(LANGUAGES_PATH.name, LANGUAGES_PATH.read_text(encoding="utf-8"), tmp_path)
    multilingual_scores, scratch_scores = (
        json.loads((tmp_path / "work/runs" / name / "metrics.json").read_bytes())["test"]
        for name in ("multilingual", "scratch")
    )
    assert multilingual_scores["interval"][0] > scratch_scores["interval"][1]


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLE_PATHS, ids=lambda example: example.name)
def test_example_runs(example, tmp_path):
    run_script(example, tmp_path)


def test_run_page_executes_blocks_in_order_and_reports_failing_line(tmp_path):
    page = """\
```sh
pytest --no-such-option
echo 2 > number
```
```console
exit 1
```
- In a list:
  ```python
  number = int(open("number").read())
  ```
```python
assert number == 2
```
```sh
false | cat
true
```
"""
    with pytest.raises(AssertionError, match=r'page.py", line 16'):
        run_page("page", page, tmp_path)
