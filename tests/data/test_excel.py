import zipfile

import openpyxl
import pytest

from keras_nli import DataError, DataWarning, data

HEADER = ["Premise", "Hypothesis", "Label"]


def write_workbook(path, merged_ranges=None, **sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    for reference in (merged_ranges or "").split():
        sheet.merge_cells(reference)
    workbook.save(path)
    return path


def replace_xml(path, old_xml, new_xml):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert any(old_xml in content for content in members.values())
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(old_xml, new_xml))


def test_read_detects_sheet_and_skips_title(tmp_path):
    rows = [["March"], [], HEADER, ["n/a", 12, 1.0], [], ["a", 0.5, 0]]
    pairs = data.read(write_workbook(tmp_path / "book.xlsx", notes=[["Read me"]], pairs=rows))
    assert pairs.to_numpy().tolist() == [["n/a", "12", "1"], ["a", "0.5", "0"]]
    assert data.locate(pairs, 1) == "book.xlsx, row 6"


def test_multiple_sheets_with_pairs_are_rejected(tmp_path):
    path = write_workbook(tmp_path / "book.xlsx", train=[HEADER, ["a", "b", "x"]], test=[HEADER, ["c", "d", "y"]])
    with pytest.raises(DataError, match=r"'train', 'test'.*--sheet"):
        data.read(path)


def test_sheet_argument_selects_sheet(tmp_path):
    path = write_workbook(tmp_path / "book.xlsx", train=[HEADER, ["a", "b", "x"]], test=[HEADER, ["c", "d", "y"]])
    assert list(data.read(path, sheet="test").premise) == ["c"]


@pytest.mark.parametrize("target", [b"/xl/worksheets/sheet2.xml", b"worksheets/sheet2.xml"], ids=["openpyxl", "excel"])
def test_vertically_merged_premise_is_copied_to_each_row(tmp_path, target):
    rows = [HEADER, ["a", "b", "x"], [None, "c", "y"], [None, "d", "y"]]
    path = write_workbook(tmp_path / "book.xlsx", merged_ranges="A2:A3", pairs=rows)
    replace_xml(path, b'Target="/xl/worksheets/sheet2.xml"', b'Target="%b"' % target)
    with pytest.warns(DataWarning, match="blank sentence: 1"):
        assert list(data.read(path).premise) == ["a", "a", ""]


def test_formula_returns_cached_result_or_source_text(tmp_path):
    path = write_workbook(tmp_path / "book.xlsx", pairs=[HEADER, ["=1+1", "=> it rains", "x"]])
    with zipfile.ZipFile(path) as archive:
        empty_result = b"<v/>" if b"<v/>" in archive.read("xl/worksheets/sheet2.xml") else b"<v />"
    replace_xml(path, b"<f>1+1</f>" + empty_result, b"<f>1+1</f><v>2</v>")
    with pytest.warns(DataWarning, match="row 2: a formula with no result"):
        assert data.read(path).to_numpy().tolist() == [["2", "=> it rains", "x"]]


def test_incorrect_sheet_dimension_is_ignored(tmp_path):
    path = write_workbook(tmp_path / "book.xlsx", pairs=[HEADER, ["a", "b", "x"], ["c", "d", "y"]])
    replace_xml(path, b'ref="A1:C3"', b'ref="A1:C2"')
    assert len(data.read(path)) == 2


@pytest.mark.parametrize(
    ("header_rows", "merged_ranges"),
    [
        ([[*HEADER, "Notes"], [None, None, None, "(optional)"]], "A1:A2 B1:B2 C1:C2"),
        ([["Premise", "Hypothesis", "Annotation"], [None, None, "Label", "Notes"]], "A1:A2 B1:B2 C1:D1"),
        ([["Premise", "Annotation"], [None, "Hypothesis", "Label", "Notes"]], "A1:A2 B1:D1"),
        ([["Sentences", None, "Annotation"], [*HEADER, "Notes"]], "A1:B1 C1:D1"),
        ([[*HEADER, "Notes"], ["PREMISE", "hypothesis ", "label", "notes"]], None),
    ],
)
def test_second_header_row_is_not_a_pair(tmp_path, header_rows, merged_ranges):
    pairs = data.read(
        write_workbook(
            tmp_path / "book.xlsx", merged_ranges=merged_ranges, pairs=[*header_rows, ["a", "b", "x", "note"]]
        )
    )
    assert pairs.to_numpy().tolist() == [["a", "b", "x"]]


@pytest.mark.parametrize(
    ("rows", "merged_ranges", "message"),
    [
        ([HEADER, ["a", "b", "x", "y"]], "C1:D1", "row 2: the header cell 'Label' is merged"),
        ([HEADER, ["a", "b", "x"], ["Hypothesis", "Premise", "Label"]], None, "row 3: a second header"),
    ],
)
def test_ambiguous_header_is_rejected(tmp_path, rows, merged_ranges, message):
    with pytest.raises(DataError, match=message):
        data.read(write_workbook(tmp_path / "book.xlsx", merged_ranges=merged_ranges, pairs=rows))
