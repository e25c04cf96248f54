"""Checks the docs against the code and the benchmark results."""

import inspect
import json
import pkgutil
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer

import keras_nli
from keras_nli.cli import app

ROOT_DIRECTORY = Path(__file__).parents[1]
DOC_PATHS = [ROOT_DIRECTORY / "README.md", *sorted(ROOT_DIRECTORY.glob("docs/*.md"))]
COMMANDS_SECTION, MODELS_SECTION, MODULES_SECTION = re.split(
    "\n## (?:Models|Modules)\n", (ROOT_DIRECTORY / "docs/reference.md").read_text(encoding="utf-8")
)
COMMAND_USAGES = re.findall(r"^\| `keras-nli ([\w-]+)(.*?)`", COMMANDS_SECTION, re.MULTILINE)
PUBLIC_PACKAGES = [module.name for module in pkgutil.iter_modules(keras_nli.__path__) if module.ispkg]
FINE_TUNING_RECORD = {"entry": "lstm", "corpus": "SICK", "pairs": 2000, "before": 0.5, "after": 0.625}


def parse_signatures(section):
    """Return the argument names by object name, from the first column of the tables in `section`."""
    cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE))
    signatures = re.findall(r"`([\w.]+)(?:\((.*?)\))?`", cells)
    assert signatures
    return {name: set(re.findall(r"\w+", arguments)) for name, arguments in signatures}


def find_unknown_arguments(function, argument_names):
    return argument_names and argument_names - inspect.signature(function).parameters.keys()


def get_heading_anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.fixture(scope="module")
def command_options():
    return {
        name: {flag for option in command.params for flag in option.opts + option.secondary_opts}
        for name, command in typer.main.get_command(app).commands.items()
    }


@pytest.fixture(scope="module")
def renderer():
    return SimpleNamespace(**runpy.run_path(str(ROOT_DIRECTORY / "benchmarks/render.py")))


def test_reference_lists_every_command(command_options):
    assert {name for name, _ in COMMAND_USAGES} == command_options.keys()


def test_listed_options_exist(command_options):
    shared_options = " ".join(re.findall(r"`(--[\w-]+)`", COMMANDS_SECTION))
    for name, usage in [*COMMAND_USAGES, ("train", shared_options)]:
        assert set(re.findall(r"--[\w-]+", usage)) <= command_options[name], name


def test_listed_model_attributes_exist_and_accept_listed_arguments(create_tiny_model):
    model = create_tiny_model("sum_of_words")
    for name, argument_names in parse_signatures(MODELS_SECTION).items():
        assert not find_unknown_arguments(getattr(model, name.removeprefix("model.")), argument_names), name


def test_listed_module_attributes_exist_and_accept_listed_arguments():
    for name, argument_names in parse_signatures(MODULES_SECTION).items():
        assert not find_unknown_arguments(pkgutil.resolve_name(f"keras_nli.{name}"), argument_names), name


def test_reference_lists_every_exported_name():
    exported_names = set(keras_nli.__all__)
    for package_name in PUBLIC_PACKAGES:
        package = pkgutil.resolve_name(f"keras_nli.{package_name}")
        exported_names |= {f"{package_name}.{name}" for name in getattr(package, "__all__", ())}
    assert not exported_names - parse_signatures(MODULES_SECTION).keys()


def test_reference_lists_every_name_used_in_docs():
    pattern = (
        r"(?<![\w/-])(?<!tf\.)(?<!keras\.)(?:data|layers|reports|skipthoughts|testing|training|tuning|zoo)(?:\.\w+)+"
    )
    used_names = {name for path in DOC_PATHS for name in re.findall(pattern, path.read_text(encoding="utf-8"))}
    listed_names = parse_signatures(MODULES_SECTION).keys()
    module_names = {name.rpartition(".")[0] for name in listed_names}
    assert not {name for name in used_names - listed_names - module_names if not name.endswith((".md", ".npz", ".py"))}


def test_relative_links_resolve():
    broken_links = []
    for path in [*DOC_PATHS, *ROOT_DIRECTORY.glob("zoo/*/README.md")]:
        for link, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", path.read_text(encoding="utf-8")):
            target_path = path.parent / link if link else path
            if not target_path.exists() or (anchor and anchor not in get_heading_anchors(target_path)):
                broken_links.append((path.name, link, anchor))
    assert not broken_links


def test_generated_pages_equal_rendered_results(renderer):
    for path, expected in renderer.render_pages().items():
        assert path.read_text(encoding="utf-8") == expected, "Run `python benchmarks/render.py`."


def test_fine_tuning_table_is_empty_without_results_file(renderer, tmp_path):
    assert renderer.format_fine_tuning_table(tmp_path / "missing.jsonl", ["lstm"]) == ""


def test_fine_tuning_table_renders_partial_results(renderer, tmp_path):
    records = [FINE_TUNING_RECORD, FINE_TUNING_RECORD | {"entry": "esim", "pairs": 200}]
    path = tmp_path / "partial.jsonl"
    path.write_text("\n".join([*map(json.dumps, records), '{"entry": "re']))
    assert renderer.format_fine_tuning_table(path, ["esim", "re2", "lstm"]).splitlines() == [
        "| Entry | SICK, 200 pairs | SICK, 2,000 pairs |",
        "| --- | --- | --- |",
        "| `esim` | 50.0 → 62.5 |  |",
        "| `lstm` |  | 50.0 → 62.5 |",
    ]


def test_report_results_keeps_provenance_of_rows_that_were_not_remeasured(tmp_path, monkeypatch):
    report_results = runpy.run_path(str(ROOT_DIRECTORY / "benchmarks/reporting.py"))["report_results"]
    monkeypatch.setitem(report_results.__globals__, "RESULTS_DIRECTORY", tmp_path)
    report_results("table", {"a": {"seconds": 1}, "b": {"seconds": 2}}, command="old", write=True)
    report_results("table", {"b": {"seconds": 3}}, command="new", write=True)
    report_results("table", {"c": {"seconds": 4}}, command="new", write=True)
    assert [(run["command"], run["rows"]) for run in json.loads((tmp_path / "table.json").read_text())] == [
        ("old", {"a": {"seconds": 1}}),
        ("new", {"b": {"seconds": 3}, "c": {"seconds": 4}}),
    ]
