"""The examples in the user docs of release 0.1.0 work on the current code.

Each `examples/PAGE.txt` holds the code blocks of one page, unchanged except for a placeholder directory in `console`
blocks. The slow test runs the `python` and `sh` blocks. The `py` and `console` blocks need a GPU, a network or the
reader's files, so only their names are checked. `examples/*.list` holds the names and options in the pages' prose and
tables. Do not edit the examples to make a test pass: restore the behaviour, or add an upgrade step to `UPGRADE_STEPS`.
"""

import ast
import importlib.util
import inspect
import json
import os
import pkgutil
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from keras_nli import data, reports, skipthoughts, zoo

EXAMPLES_DIRECTORY = Path(__file__).parent / "examples"
CHANGELOG_PATH = Path(__file__).parents[2] / "CHANGELOG.md"
PAGE_NAMES = sorted(path.stem for path in EXAMPLES_DIRECTORY.glob("*.txt"))
SEARCH_PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
BLOCK_PATTERN = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
# The test environment is already installed, so these lines of `sh` blocks are not run.
INSTALLATION_PATTERN = re.compile(r"(pip|python3 -m venv) ")

# Runs the `keras-nli` script once for each argument list in one process, and prints each exit status and stderr.
COMMAND_RUNNER = """
import contextlib, io, json, runpy, sys

script_path, argument_lists, results = sys.argv[1], json.loads(sys.argv[2]), {}
for name, arguments in argument_lists.items():
    sys.argv, stderr = [script_path, *arguments], io.StringIO()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(stderr):
        try:
            runpy.run_path(script_path, run_name="__main__")
        except SystemExit as error:
            results[name] = error.code or 0, stderr.getvalue()
print(json.dumps(results))
"""

# Keras 3.15 emits this NumPy warning when it converts one of its own variables.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")


class CodeBlock(NamedTuple):
    language: str
    file_name: str | None  # the page tells the reader to save the block under this name
    code: str
    line_index: int


class UpgradeStep(NamedTuple):
    page_name: str
    example_code: str
    changelog_text: str


# The examples that do not work as written, each with its upgrade step. The slow test runs none of them.
UPGRADE_STEPS = [
    UpgradeStep("gpu", "export TF_CONFIG=", "add `--multi-worker` to `keras-nli train`"),
    UpgradeStep("tuning", "--join", "A worker that runs as another user needs read access to `search/worker_token`"),
]


def read_blocks(page_name, *languages):
    text = (EXAMPLES_DIRECTORY / f"{page_name}.txt").read_text(encoding="utf-8")
    matches = [match for match in BLOCK_PATTERN.finditer(text) if match[1] in languages]
    return [CodeBlock(*match.groups(), text.count("\n", 0, match.start(3))) for match in matches]


def read_lines(file_name):
    return (EXAMPLES_DIRECTORY / file_name).read_text(encoding="utf-8").splitlines()


def collect_command_options():
    """Map each documented command to its documented options. The key "" holds the top-level options."""
    lines = read_lines("inline-commands.list")
    for page_name in PAGE_NAMES:
        for block in read_blocks(page_name, "sh", "console"):
            lines += block.code.replace("\\\n", " ").splitlines()
    options = defaultdict(set)
    for match in filter(None, (re.match(r"(?:\w*\$ )?keras-nli (\w*)(.*)", line) for line in lines)):
        options[match[1]].update(re.findall(r"--[\w-]+", match[2]))
    return dict(options)


COMMAND_OPTIONS = collect_command_options()


def parse_options(command_options):
    """Return the exit status and stderr for each command. `--help` exits after parsing, so no command is executed."""
    argument_lists = {
        command: [*command.split(), "--help", *(word for option in sorted(options) for word in (option, "1"))]
        for command, options in command_options.items()
    }
    script_path = shutil.which("keras-nli", path=SEARCH_PATH)
    command = [sys.executable, "-c", COMMAND_RUNNER, script_path, json.dumps(argument_lists)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@pytest.fixture(scope="module")
def parser_results():
    return parse_options(COMMAND_OPTIONS)


@pytest.fixture(scope="module")
def vectors_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("vectors") / "vectors.txt"
    path.write_text("door 0.5 -1.0\nopen 1.0 0.25\n")
    return path


@pytest.fixture(scope="module")
def example_objects(vectors_path):
    """An instance for each variable name that the docs use for an object of the package."""
    model = zoo.get("decomposable", pretrained=False, vectors=vectors_path, units=2)
    return {
        "entry": zoo.entry("decomposable"),
        "model": model,
        "prediction": model.classify("The door is open.", "The door is not open."),
        "published": skipthoughts.load(),
        "sample": data.load("sample"),
        "scores": reports.score(np.arange(3), np.eye(3), data.NLI_LABELS),
    }


def resolve_name(dotted_name, example_objects):
    """Return the object for a name that starts with `keras_nli` or with a key of `example_objects`."""
    root, _, attributes = dotted_name.partition(".")
    if root in example_objects:
        return attrgetter(attributes)(example_objects[root]) if attributes else example_objects[root]
    return pkgutil.resolve_name(dotted_name)


def check_call(function, call):
    """Raise `TypeError` if `function` does not accept the arguments of the `ast.Call` node `call`."""
    keywords = {keyword.arg for keyword in call.keywords}
    signature = inspect.signature(function)
    signature.bind_partial(*call.args, **dict.fromkeys(keywords))
    # `zoo.get` accepts any keyword, and validates it against the entry. Examples also register entries of their own.
    if function is zoo.get and (entry_name := ast.literal_eval(call.args[0])) in zoo.names():
        unknown_keywords = keywords - {*signature.parameters, *zoo.entry(entry_name).hyperparameters}
        if unknown_keywords:
            raise TypeError(f"{entry_name} has no hyperparameters {sorted(unknown_keywords)}")


def find_name_errors(code, example_objects):
    """Return a message for each import, attribute or argument in `code` that the package lacks."""
    nodes = list(ast.walk(ast.parse(code)))
    imported_names = {
        alias.name: f"{node.module}.{alias.name}"
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module.startswith("keras_nli")
        for alias in node.names
    }
    root_names = {name: name for name in ("keras_nli", *example_objects)} | imported_names
    references = [(name, None) for name in imported_names]
    references += [(ast.unparse(node), None) for node in nodes if isinstance(node, ast.Attribute)]
    references += [(ast.unparse(node.func), node) for node in nodes if isinstance(node, ast.Call)]
    errors = []
    for expression, call in references:
        root = expression.partition(".")[0]
        if root in root_names and re.fullmatch(r"[\w.]+", expression):
            try:
                target = resolve_name(root_names[root] + expression.removeprefix(root), example_objects)
                if call:
                    check_call(target, call)
            except (AttributeError, ImportError, TypeError) as error:
                errors.append(f"{expression}: {error}")
    return errors


def build_script(page_name):
    """Join the runnable blocks of a page into one Python program, with the line numbers of its `.txt` file."""
    script = ""
    for block in read_blocks(page_name, "python", "sh"):
        script += "\n" * (block.line_index - script.count("\n"))
        if block.language == "python":
            script += block.code
        else:
            commands = "\n".join(line for line in block.code.splitlines() if not INSTALLATION_PATTERN.match(line))
            script += f"__import__('subprocess').run(['bash', '-eo', 'pipefail', '-c', {commands!r}], check=True)\n"
    return script


@pytest.mark.parametrize("page_name", [name for name in PAGE_NAMES if read_blocks(name, "python", "py")])
def test_names_and_arguments_in_python_examples_exist(page_name, example_objects, vectors_path):
    code = "".join(block.code for block in read_blocks(page_name, "python", "py"))
    if page_name == "skip-thoughts":  # its `model` has the attributes of a logistic entry
        example_objects = example_objects | {"model": zoo.get("cosine_logistic", vectors=vectors_path)}
    assert find_name_errors(code, example_objects) == []


@pytest.mark.parametrize(
    ("code", "missing_name"),
    [
        ("from keras_nli import absent_module", "absent_module"),
        ("from keras_nli import data\ndata.absent_function()", "absent_function"),
        ("from keras_nli import data\ndata.load('sample', absent_keyword=1)", "absent_keyword"),
        ("from keras_nli import zoo\nzoo.get('esim', absent_hyperparameter=1)", "absent_hyperparameter"),
        ("model.absent_method()", "absent_method"),
    ],
)
def test_name_check_reports_a_missing_name(code, missing_name, example_objects):
    assert missing_name in "\n".join(find_name_errors(code, example_objects))


@pytest.mark.parametrize("documented_signature", read_lines("inline-names.list"))
def test_name_in_prose_exists_with_its_parameters(documented_signature, example_objects):
    name, _, parameter_list = documented_signature.partition("(")
    is_object_attribute = name.partition(".")[0] in example_objects
    target = resolve_name(name if is_object_attribute else f"keras_nli.{name}", example_objects)
    parameters = inspect.signature(target).parameters if parameter_list else {}
    assert set(re.findall(r"\w+", parameter_list)) <= set(parameters)


@pytest.mark.parametrize("command", sorted(COMMAND_OPTIONS), ids=lambda command: command or "top_level")
def test_command_accepts_its_documented_options(command, parser_results):
    exit_status, stderr = parser_results[command]
    assert exit_status == 0, stderr


def test_option_check_reports_a_missing_option():
    exit_status, stderr = parse_options({"train": {"--data", "--absent"}})["train"]
    assert exit_status == 2
    assert "absent" in stderr


@pytest.mark.parametrize("step", UPGRADE_STEPS, ids=attrgetter("page_name"))
def test_changelog_has_the_upgrade_step_of_an_incompatible_example(step):
    assert any(step.example_code in block.code for block in read_blocks(step.page_name, "console"))
    assert step.changelog_text in " ".join(CHANGELOG_PATH.read_text(encoding="utf-8").split())


@pytest.mark.slow
@pytest.mark.parametrize("page_name", [name for name in PAGE_NAMES if read_blocks(name, "python", "sh")])
def test_examples_of_a_page_run(page_name, tmp_path):
    if page_name == "cross-encoder" and not importlib.util.find_spec("tokenizers"):
        pytest.skip("requires the transformer extra")
    script_path, working_directory = tmp_path / f"{page_name}_page.py", tmp_path / "working_directory"
    script_path.write_text(build_script(page_name), encoding="utf-8")
    working_directory.mkdir()
    for block in read_blocks(page_name, "python"):
        if block.file_name:
            (working_directory / block.file_name).write_text(block.code, encoding="utf-8")
    # On batches this small, thread pools add CPU time without reducing the elapsed time.
    thread_limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"), "1")
    process = subprocess.run(
        [sys.executable, script_path],
        cwd=working_directory,
        env=os.environ | thread_limits | {"PATH": SEARCH_PATH, "MPLBACKEND": "Agg"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr[-4000:]
