"""The package's imports and its declared requirements."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT_DIRECTORY = Path(__file__).parents[1]


def list_imports():
    for path in (ROOT_DIRECTORY / "keras_nli").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def read_requirements():
    """Return the requirements of the package and of every extra except `dev`, by name."""
    project = tomllib.loads((ROOT_DIRECTORY / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = [line for name, lines in project["optional-dependencies"].items() if name != "dev" for line in lines]
    return {re.match(r"[\w-]+", line)[0].lower(): line for line in extras + project["dependencies"]}


def test_no_private_module_of_keras_or_tensorflow_is_imported():
    imported_names = set(list_imports())
    assert "keras.ops" in imported_names
    assert not [name for name in imported_names if re.match(r"keras\.src\b|tensorflow\.python\b", name)]


def test_libraries_with_private_api_use_have_upper_bounds():
    """The package uses private attributes of Keras, and private modules of keras-tuner."""
    assert all("<" in read_requirements()[name] for name in ("keras", "tensorflow"))
    assert re.search(r"<\d+\.\d+", read_requirements()["keras-tuner"]), "the upper bound must be a tested minor version"


def test_every_imported_library_is_a_declared_requirement():
    distributions_by_module, requirements = packages_distributions(), read_requirements()
    libraries = {name.partition(".")[0] for name in list_imports()} - sys.stdlib_module_names - {"keras_nli"}
    distributions = {
        name: {distribution.lower().replace("_", "-") for distribution in distributions_by_module.get(name, [name])}
        for name in libraries
    }
    assert not [name for name, candidates in distributions.items() if candidates.isdisjoint(requirements)]


def test_importing_the_package_imports_no_large_dependency(run_python):
    loaded_modules = run_python("-c", "import sys, keras_nli; print(*sys.modules)").stdout.split()
    assert not {"tensorflow", "keras", "pandas", "numpy"} & set(loaded_modules)


def test_readme_and_classifiers_state_the_required_python_versions():
    project = tomllib.loads((ROOT_DIRECTORY / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    min_minor_version, minor_version_limit = map(
        int, re.fullmatch(r">=3\.(\d+),<3\.(\d+)", project["requires-python"]).groups()
    )
    assert re.findall(r"Python :: 3\.(\d+)", " ".join(project["classifiers"])) == list(
        map(str, range(min_minor_version, minor_version_limit))
    )
    assert f"Python 3.{min_minor_version} to 3.{minor_version_limit - 1}" in (ROOT_DIRECTORY / "README.md").read_text(
        encoding="utf-8"
    )
