"""Files that have several interpretations return the correct rows, issue `DataWarning` or raise `DataError`."""

import json

import pandas as pd
import pytest

from keras_nli import DataError, DataWarning, data
from keras_nli.data import limits
from keras_nli.data.readers import source

HEADER = "premise,hypothesis,label\n"
TABLE = pd.DataFrame(
    {
        "premise": [f"Premise {index}." for index in range(12)],
        "hypothesis": [f"Hypothesis {index}." for index in range(12)],
        "label": ["entailment", "neutral", "contradiction"] * 4,
    }
)


@pytest.fixture
def read_rows(tmp_path):
    def write_and_read_rows(content, name="pairs.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return data.read(tmp_path / name, **options).fillna("<none>").to_numpy().tolist()

    return write_and_read_rows


def format_json_lines(*records):
    return "\n".join(map(json.dumps, records))


@pytest.mark.parametrize(
    ("header", "role"),
    [
        ("context,text,hypothesis", "premise"),
        ("sentence1,question1,hypothesis", "premise"),
        ("premise,sentence2,text_b", "hypothesis"),
        ("premise,hypothesis,class,target", "label"),
        ("premise,hypothesis,label,gold", "label"),
    ],
)
def test_ambiguous_column_names_are_rejected(read_rows, header, role):
    with pytest.raises(DataError, match=f"could both be the {role}.*--{role}-column"):
        read_rows(header + "\n")


def test_specified_columns_resolve_ambiguous_names(read_rows):
    content = "context,text,hypothesis,class,target\na,b,c,d,e\n"
    assert read_rows(content, premise="text", label="target") == [["b", "c", "e"]]


def test_specific_column_name_takes_precedence_over_generic_name(read_rows):
    assert read_rows("text,context,sentence1,claim,hypothesis,target,label\na,b,c,d,e,f,g\n") == [["c", "e", "g"]]


def test_labels_divided_between_two_columns_are_rejected(read_rows):
    content = "premise,hypothesis,gold_label,label\na,b,neutral,1\n"
    assert read_rows(content) == [["a", "b", "neutral"]]
    with pytest.raises(DataError, match="row 3: 'gold_label' is blank but 'label' is not"):
        read_rows(content + "c,d,,neutral\n")


@pytest.mark.parametrize("batch_rows", [1, 100])
@pytest.mark.parametrize(
    "keys",
    [
        ("premise", "hypothesis", "gold_label"),
        ("premise", "hypothesis", "Label"),
        ("premise", "hypothesis", "target"),
        ("sentence1", "sentence2", "label"),
    ],
)
def test_json_lines_with_mixed_keys_are_rejected(read_rows, monkeypatch, keys, batch_rows):
    monkeypatch.setattr(source, "MAX_BATCH_ROWS", batch_rows)
    content = format_json_lines({"premise": "a", "hypothesis": "b", "label": "x"}, dict.fromkeys(keys, "c"))
    with pytest.raises(DataError, match=r"row 2: .*same keys in every row"):
        read_rows(content, "pairs.jsonl")


def test_record_without_label_key_warns(read_rows):
    content = format_json_lines(*({"premise": "a", "hypothesis": "b", key: "x"} for key in ("verdict", "label")))
    with pytest.warns(DataWarning, match="row 1 has no key 'label'"):
        assert read_rows(content, "pairs.jsonl") == [["a", "b", "<none>"], ["a", "b", "x"]]


@pytest.mark.parametrize("row_limit", [100, 1_000_000])
@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "records", "list"])
def test_pandas_json_layouts_return_same_rows(read_rows, monkeypatch, orient, row_limit):
    monkeypatch.setattr(limits, "MAX_ROW_CHARACTERS", row_limit)
    table = TABLE.iloc[::-1]
    content = json.dumps(table.to_dict("list"), indent=1) if orient == "list" else table.to_json(orient=orient)
    assert read_rows(content, "pairs.json") == table.to_numpy().tolist()


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"premise": ["a", "b"], "hypothesis": ["c"]}, "differ in length"),
        ({"premise": ["A", "dog"], "hypothesis": ["A", "cat"], "label": "neutral"}, "the premise is a list"),
        ({"premise": "a", "hypothesis": "b", "label": ["neutral"]}, "the label is a list"),
        ({"columns": ["premise", "hypothesis"], "data": [["a", "b"], ["c"]]}, "row 2: expected an array of 2"),
    ],
)
def test_inconsistent_json_table_is_rejected(read_rows, document, message):
    with pytest.raises(DataError, match=message):
        read_rows(json.dumps(document), "pairs.json")


@pytest.mark.parametrize(
    "content",
    [
        HEADER + '"It is cracked,It is old.,entailment\nShut.,Open.,neutral\nIt is 27",It is new.,neutral\n',
        HEADER + '"Well, it is cracked,Old.,entailment\nIt is 27",New.,neutral\n',
        HEADER + '"It is cracked, It is old., entailment\nIt is 27", It is new., neutral\n',
        HEADER + 'It is shut.,"It is open.,no\nIt is big.,It is 27",yes\n',
        HEADER + '"Cracked,Damaged.,yes\nShut.,Open.,no\n27",New.,yes\n',
        HEADER + '"It is cracked, It is old., 0\nIt is 27", It is new., 2\n',
        HEADER + 'a,"b,neutral\nc,d",neutral\n',
        HEADER + 'a,b,"neutral\nc,d,neutral"\n',
        HEADER + '"a,b,x\nc,d",y\n',
        HEADER + '"It is cracked,It is 27",yes\n',
        'premise,hypothesis\n"It is cracked,It is old.\nIt is 27",It is new.\n',
        'label;premise;hypothesis\nneutral;a;"b\nneutral;c;d"\n',
        'premise\thypothesis\tlabel\n"a\tb\tneutral\nc ""d""\te\tneutral\nf"\tg\tneutral\n',
    ],
)
def test_stray_quotes_do_not_merge_rows_or_cells(read_rows, content):
    with pytest.raises(DataError, match=r"row 2: .*quotation mark"):
        read_rows(content)


def test_quotes_in_different_tsv_cells_are_text(read_rows):
    assert read_rows('premise\thypothesis\tlabel\n"It is\t27"\tx\n') == [['"It is', '27"', "x"]]


@pytest.mark.parametrize("columns", [["premise", "hypothesis"], ["label", "premise", "hypothesis"], list(TABLE)])
@pytest.mark.parametrize(
    "text",
    [
        "Run this:\n```sh\nmake all\n```\nThen restart.",
        "Hi Bob,\nit came late, wet, and torn.\nThanks, Ann",
        '"Come in," she said, "sit down," and he\nsat down, "at last," he said',
        "He came,--and he went,--and then\nhe came,--and he stayed",
        "It cost 1,000 dollars or 2,000 francs\nin total",
        "你好,世界,再见\n谢谢,朋友",
        "// one\n# two\n\x1a\nthree",
    ],
)
def test_quoted_multiline_cell_is_unchanged(read_rows, text, columns):
    table = pd.DataFrame({"premise": [text, "A b."], "hypothesis": ["C d.", text], "label": "neutral"})[columns]
    assert [row[:2] for row in read_rows(table.to_csv(index=False))] == [[text, "C d."], ["A b.", text]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + "Well, no,It is new.,\n", "row 2: the header has 3 cells"),
        (HEADER + "It is new.,neutral\n", "row 2: the header has 3 cells"),
        (HEADER + '"He said \\"no\\" twice",b,x\n', "row 2: .* backslash"),
        (HEADER + "a,b,x\nhypothesis,premise,label\nc,d,y\n", "row 3: a second header"),
        (HEADER + "a,b,x\nid,premise,hypothesis\n1,c,d\n", "row 3: a second header"),
        (HEADER + "a,b,x\nsentence1,sentence2\nc,d\n", "row 3: a second header"),
        ("```csv\n" + HEADER + "a,b,x\n```\n", "row 4: .*'```'"),
    ],
)
def test_shifted_cells_are_rejected(read_rows, content, message):
    with pytest.raises(DataError, match=message):
        read_rows(content)


@pytest.mark.parametrize(
    "content",
    [
        HEADER + 'a,b,x\n"PREMISE", Hypothesis ,Label,\nc,d,y\n',
        "| premise | hypothesis | label |\n|:---|---|---|\n| a | b | x |\n| c | d | y |\n",
        HEADER + "a,b,x,\nc,d,y,\n",
    ],
)
def test_repeated_header_underline_and_trailing_separator_are_not_data(read_rows, content):
    assert read_rows(content) == [["a", "b", "x"], ["c", "d", "y"]]


@pytest.mark.parametrize(
    ("content", "message", "expected"),
    [
        ("a,b,x\n" + HEADER + "c,d,y\n", "row 1: this row looks like a pair", [["c", "d", "y"]]),
        (HEADER + '"a, b",c\n', "row 2: the row ends before its label", [["a, b", "c", "<none>"]]),
        (HEADER + "Ticket,Reply,Class\n", "row 2: .* second header", [["Ticket", "Reply", "class"]]),
        (HEADER + "a,,x\n", "blank sentence: 1", [["a", "", "x"]]),
    ],
)
def test_dropped_or_missing_data_warns(read_rows, content, message, expected):
    with pytest.warns(DataWarning, match=message):
        assert read_rows(content) == expected


VALID_RECORD = '{"premise": "a", "hypothesis": "b", "label": "x"}'


@pytest.mark.parametrize("template", ["{}\n{}", "[{}, {}]", '{{"data": [{}, {}]}}', '{{"0": {}, "1": {}}}'])
@pytest.mark.parametrize("key", ["premise", "hypothesis", "label"])
def test_duplicate_role_key_in_record_is_rejected(read_rows, template, key):
    content = template.format(VALID_RECORD, f'{{"{key}": "c", {VALID_RECORD[1:]}')
    with pytest.raises(DataError, match=f"row 2: .*duplicate key '{key}'"):
        read_rows(content, "pairs.json")


@pytest.mark.parametrize(
    ("content", "key"),
    [
        ('{"premise": ["a"], "hypothesis": ["b"], "premise": ["c"]}', "premise"),
        ('{"premise": {"0": "a", "0": "c"}, "hypothesis": {"0": "b"}}', "0"),
        ('{"columns": ["premise", "hypothesis"], "data": [["a", "b"]], "data": [["c", "d"]]}', "data"),
        (f'{{"rows": [{VALID_RECORD}], "rows": [{VALID_RECORD}]}}', "rows"),
        (f'{{"7": {VALID_RECORD}, "7": {VALID_RECORD}}}', "7"),
    ],
)
def test_duplicate_key_in_table_object_is_rejected(read_rows, content, key):
    with pytest.raises(DataError, match=f"duplicate key '{key}'"):
        read_rows(content, "pairs.json")


def test_duplicate_key_without_role_is_ignored(read_rows):
    content = f'{{"id": 1, "id": 2, "metadata": {{"label": 1, "label": 2}}, {VALID_RECORD[1:]}'
    assert read_rows(content, "pairs.jsonl") == [["a", "b", "x"]]


def test_premise_object_with_duplicate_keys_is_rejected(read_rows):
    with pytest.raises(DataError, match="the premise is a list or an object"):
        read_rows('{"premise": {"a": 1, "a": 2}, "hypothesis": "b"}', "pairs.jsonl")
