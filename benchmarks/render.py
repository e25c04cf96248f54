"""Render docs/benchmarks.md and the generated part of README.md from the stored results.

Usage: python benchmarks/render.py

The data is in `benchmarks/results/` and `zoo/*/results.json`, and the text in `benchmarks/templates/`.
"""

import json
import re
import string
from pathlib import Path

import jinja2

ROOT_DIRECTORY = Path(__file__).parents[1]
RESULTS_DIRECTORY = ROOT_DIRECTORY / "benchmarks/results"
README_REGION = re.compile(r"(?<=<!-- benchmarks/render.py -->\n).*(?=<!-- /benchmarks/render.py -->)", re.DOTALL)


class CellFormatter(string.Formatter):
    """Adds the format specification `duration`, for a number of seconds."""

    def format_field(self, value, format_spec):
        if format_spec == "duration":
            return f"{value * 1000:.2f} ms" if value < 0.1 else f"{value:.1f} s"
        return super().format_field(value, format_spec)


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def format_cell(cell_format, row):
    """Return `cell_format` filled from `row`, or an empty string if `row` lacks one of its fields."""
    try:
        return CellFormatter().vformat(cell_format, (), row)
    except KeyError:
        return ""


def format_table(rows, title_header, cell_formats):
    """Return a Markdown table with a column for each header in `cell_formats` that has a value in `rows`."""
    columns = {title_header: list(rows)}
    for header, cell_format in cell_formats.items():
        if any(cells := [format_cell(cell_format, row) for row in rows.values()]):
            columns[header] = cells
    lines = [columns, ["---"] * len(columns), *zip(*columns.values(), strict=True)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def merge_rows(runs):
    return {title: row for run in runs for title, row in run["rows"].items()}


def format_provenance(runs):
    """Return a list item for each run, with its command, machine and conditions."""
    items = []
    for run in runs:
        scope = f"{'; '.join(run['rows'])}. " if len(runs) > 1 else ""
        command = f"`{run['command']}`" if run["command"] else "none recorded"
        items.append(f"- {scope}**Command:** {command}. **Machine:** {run['machine']}. {run['conditions']}".rstrip())
    return "\n".join(items)


def format_runs(runs, title_header, cell_formats):
    return f"{format_table(merge_rows(runs), title_header, cell_formats)}\n\n{format_provenance(runs)}"


def read_zoo_results():
    """Return the results of each trained entry, in descending order of MultiNLI accuracy."""
    results = {path.parent.name: read_json(path) for path in sorted(ROOT_DIRECTORY.glob("zoo/*/results.json"))}
    names = [name for name in results if "scores" in results[name]]
    names.sort(key=lambda name: -results[name]["scores"]["MultiNLI matched dev"]["accuracy"])
    return {name: results[name] for name in names}


def format_fine_tuning_table(path, entry_names):
    """Return the before → after table for the records of `fine_tuning.py`, or an empty string if there are none."""
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    records = [json.loads(line) for line in lines if line.endswith("}")]  # an interrupted run can truncate a line
    corpus_names = list(dict.fromkeys(record["corpus"] for record in records))
    rows, cell_formats = {f"`{name}`": {} for name in entry_names}, {}
    for record in sorted(records, key=lambda record: (corpus_names.index(record["corpus"]), record["pairs"])):
        header = f"{record['corpus']}, {record['pairs']:,} pairs"
        cell = f"{100 * record['before']:.1f} → {100 * record['after']:.1f}"
        rows.setdefault(f"`{record['entry']}`", {})[header] = cell
        cell_formats[header] = f"{{{header}}}"
    return format_table({title: row for title, row in rows.items() if row}, "Entry", cell_formats) if records else ""


def render_pages():
    """Return the text of each generated page by its path."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ROOT_DIRECTORY / "benchmarks/templates"),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    zoo_results = read_zoo_results()
    environment.globals.update(
        results={path.stem: read_json(path) for path in RESULTS_DIRECTORY.glob("*.json")},
        zoo_results=zoo_results,
        pretraining=read_json(ROOT_DIRECTORY / "zoo/skipthoughts/results.json"),
        fine_tuning_table=format_fine_tuning_table(RESULTS_DIRECTORY / "fine_tuning.jsonl", zoo_results),
        format_provenance=format_provenance,
        format_runs=format_runs,
        format_table=format_table,
        merge_rows=merge_rows,
    )
    readme_path, readme_region = ROOT_DIRECTORY / "README.md", environment.get_template("readme.md.jinja").render()
    return {
        ROOT_DIRECTORY / "docs/benchmarks.md": environment.get_template("benchmarks.md.jinja").render(),
        readme_path: README_REGION.sub(lambda _: readme_region, readme_path.read_text(encoding="utf-8")),
    }


if __name__ == "__main__":
    for page_path, page_text in render_pages().items():
        page_path.write_text(page_text, encoding="utf-8")
