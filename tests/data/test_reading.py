import codecs
import csv
import gzip
import io
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_nli import DataError, DataWarning, InputError, LimitError, data
from keras_nli.data import limits
from keras_nli.data.readers import source

HEADER = ["premise", "hypothesis", "label"]
ROWS = [
    ["The café opens at 9, and it’s busy.", "n/a", "entailment"],
    ['Müller said "no; never".', "None", "contradiction"],
    ["1", '"Two"\nlines,\tone cell', "neutral"],
]


def format_csv(rows, separator=",", line_terminator="\n", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=line_terminator, **options).writerows(rows)
    return text.getvalue()


def list_rows(pairs):
    return pairs.astype(object).where(pairs.notna(), None).to_numpy().tolist()


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="pairs.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_content


@pytest.mark.filterwarnings("ignore:.*detected encoding")
@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_terminator", ["\n", "\r\n"])
def test_read_detects_separator_encoding_and_line_terminator(write_file, separator, encoding, line_terminator):
    content = format_csv([HEADER, *ROWS], separator, line_terminator).encode(encoding)
    assert list_rows(data.read(write_file(content))) == ROWS
    assert list_rows(data.read(write_file(gzip.compress(content), "pairs.csv.gz"))) == ROWS


def test_read_ignores_titles_empty_rows_extra_columns_and_header_formatting(write_file):
    lines = [
        "Tickets, March",
        "",
        " ID ; Sentence 1;SENTENCE_2 ;Gold Label;",
        "7; a ;b; Entails ;",
        ";;;;",
        "8;c;d;NEUTRAL",
    ]
    pairs = data.read(write_file("\r".join(lines), "tickets.csv"))
    assert list_rows(pairs) == [["a", "b", "entailment"], ["c", "d", "neutral"]]
    assert list(pairs.index) == [0, 1]
    assert data.locate(pairs, 1) == "tickets.csv, row 6"


def test_read_skips_repeated_header_and_byte_order_mark(write_file):
    part = codecs.BOM_UTF8 + b"premise,hypothesis\na,b\n"
    assert list_rows(data.read(write_file(part + part))) == [["a", "b"]] * 2


@pytest.mark.parametrize(
    "rows",
    [
        [['"Open', "b", "x"], ["c", "d", "y"], ['close"', "f", "x"]],
        [['"Never closed', "b", "x"], ["c", "d", "y"]],
        [['"Hi," he said', "b", "x"], ['"All quoted"', 'a 5" nail', "y"]],
    ],
)
def test_unescaped_quotes_in_tsv_are_literal(write_file, rows):
    assert (
        list_rows(data.read(write_file("".join("\t".join(row) + "\n" for row in [HEADER, *rows]), "pairs.tsv"))) == rows
    )


SENTENCES = st.text("ab é,;\"\n'", max_size=12).map(str.strip)


@pytest.mark.filterwarnings("ignore:Pairs with a blank sentence")
@given(st.lists(st.tuples(SENTENCES, SENTENCES), max_size=6), st.sampled_from(",;\t"), st.sampled_from([0, 1]))
def test_csv_writer_output_round_trips(tmp_path_factory, texts, separator, quoting):
    rows = [[*pair, "neutral"] for pair in texts]
    path = tmp_path_factory.mktemp("property") / "pairs.csv"
    path.write_text(format_csv([HEADER, *rows], separator, quoting=quoting), encoding="utf-8")
    assert list_rows(data.read(path)) == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("premise,hypothesis,label\na,b,x\nWell, no,c,y\n", "pairs.csv, row 3: the header has 3 cells"),
        ('premise,hypothesis,label\n"a,b,x\nc,d,y\n', "row 2: a quotation mark"),
        ("premise,hypothesis\na,b\nTotal: 1\n", "row 3"),
        (
            "left,right\na,b\n",
            "no premise column among 'left', 'right'.*--premise-column.*--hypothesis-column.*--label-column.*premise=",
        ),
        ("premise,Premise,hypothesis\na,b,c\n", "could both be the premise"),
        ("\n \n", "is empty"),
        ('{"premise": "a", "hypothesis": "b"}\n\n{"premise": "a", "hyp', "row 3: not valid JSON"),
        ('{"premise": "a", "hypothesis": "b"}\n{"premise": "a"}', "row 2: the key 'hypothesis' is missing"),
        ('{"premise": ["a"], "hypothesis": "b"}', "row 1: the premise is a list"),
        ('{"premise": "\\ud800", "hypothesis": "b"}', "not valid text"),
        ('[{"premise": "a", "hypothesis": "b"},', "truncated"),
        ('[["a", "b"]]', "expected an object"),
        ('<?xml version="1.0"?><c><pair><t>a</t><h>b</h></pair>', "not well-formed"),
        ('<!DOCTYPE c [<!ENTITY e "x">]><c><pair><t>&e;</t><h>b</h></pair></c>', "entities"),
        (gzip.compress(b"premise,hypothesis\n" + b"a,b\n" * 99, mtime=0)[:-9], "truncated"),
        (b"PAR1 and no more", "damaged"),
        (b"PK\x03\x04 and no more", "damaged"),
        (b"\xd0\xcf\x11\xe0", r"\.xls"),
    ],
)
def test_malformed_file_error_names_cause(write_file, content, message):
    with pytest.raises(DataError, match=message):
        data.read(write_file(content))


@pytest.mark.filterwarnings("ignore::keras_nli.DataWarning")
@given(st.binary(max_size=60), st.sampled_from([b"", b"premise,hypothesis\n", b'{"premise":', b"[{", b"<?xml "]))
def test_random_bytes_return_pairs_or_raise_input_error(tmp_path_factory, random_bytes, prefix):
    path = tmp_path_factory.mktemp("random_bytes") / "pairs.csv"
    path.write_bytes(prefix + random_bytes)
    try:
        assert list(data.read(path).columns) == HEADER[:2]
    except InputError as error:
        assert "pairs.csv" in str(error)


def test_read_selects_specified_columns(write_file):
    path = write_file("text,Ticket,Reply,Verdict\nz,a,b,Same\n")
    assert list_rows(data.read(path, premise="ticket", hypothesis="Reply", label="verdict")) == [["a", "b", "same"]]


def test_missing_specified_column_is_rejected(write_file):
    with pytest.raises(DataError, match="no column 'result'"):
        data.read(write_file("premise,hypothesis,label\na,b,x\n"), label="result")


@pytest.mark.parametrize(
    ("column", "labels", "names", "expected"),
    [
        ("label", ["-1", "0", "1.0", ""], None, ["-1", "0", "1", None]),
        ("gold_label", ["+", "-"], None, ["+", "-"]),
        ("gold_label", ["-"], None, [None]),
        ("label", ["-", "Neutral", "-1"], None, [None, "neutral", None]),
        ("label", ["1.0", "-1", "0"], {0: "entailment", 1: "Neutral"}, ["neutral", None, "entailment"]),
        (
            "label",
            ["-1", "1", "?"],
            {-1: "contradiction", "1": "entailment", "?": None},
            ["contradiction", "entailment", None],
        ),
    ],
)
def test_unlabeled_markers_depend_on_other_labels(write_file, column, labels, names, expected):
    path = write_file(format_csv([["premise", "hypothesis", column], *(["a", "b", label] for label in labels)]))
    assert [row[2] for row in list_rows(data.read(path, label_names=names))] == expected


def test_integer_missing_from_label_names_is_rejected(write_file):
    with pytest.raises(DataError, match="row 3: the label '2' is missing from label_names"):
        data.read(write_file("premise,hypothesis,label\na,b,0\nc,d,2\n"), label_names={0: "entailment", 1: "neutral"})


RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(map(json.dumps, RECORDS)),
        "# exported\n" + "\n\n".join(map(json.dumps, RECORDS)),
        "\n".join(json.dumps(record, indent=2) for record in RECORDS),
        json.dumps(RECORDS),
        f"// [exported]\n{json.dumps(RECORDS)}\n",
        json.dumps(RECORDS, indent=2, ensure_ascii=False).encode("utf-16"),
        json.dumps({"version": 1, "data": RECORDS}),
    ],
)
def test_json_layouts_return_same_rows(write_file, content):
    assert list_rows(data.read(write_file(content, "pairs.json"))) == ROWS


def test_json_array_longer_than_buffer_returns_all_rows(write_file, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROW_CHARACTERS", 150)
    assert list_rows(data.read(write_file(json.dumps(RECORDS * 50), "pairs.json"))) == ROWS * 50


@pytest.mark.parametrize(
    ("attribute", "values", "expected"),
    [
        ("value", ["TRUE", "FALSE"], ["entailment", "not_entailment"]),
        ("entailment", ["NO", "YES"], ["not_entailment", "entailment"]),
        ("entailment", ["NO", "UNKNOWN"], ["contradiction", "neutral"]),
    ],
)
def test_rte_attribute_values_map_to_labels(write_file, attribute, values, expected):
    body = "".join(f'<pair {attribute}="{value}"><t>A &amp; B</t>\n<h> C </h></pair>' for value in values)
    pairs = data.read(write_file(f"<entailment-corpus>{body}</entailment-corpus>", "rte.xml"))
    assert list_rows(pairs) == [["A & B", "C", label] for label in expected]


def test_parquet_integers_and_nulls_are_converted_to_text(tmp_path):
    pd.DataFrame({"premise": ["a", None], "hypothesis": [1, 2], "label": [0, None]}).to_parquet(tmp_path / "p.parquet")
    with pytest.warns(DataWarning, match="blank sentence: 1"):
        assert list_rows(data.read(tmp_path / "p.parquet")) == [["a", "1", "0"], ["", "2", None]]


@pytest.mark.parametrize(
    "template",
    [
        "premise,hypothesis\n{},b\n",
        '{{"premise": "{}", "hypothesis": "b"}}\n',
        '[{{"premise": "{}", "hypothesis": "b"}}]',
        '<?xml version="1.0"?><c><pair><t>{}</t><h>b</h></pair></c>',
    ],
)
def test_row_length_limit_is_enforced(write_file, template):
    assert len(data.read(write_file(template.format("a" * (limits.MAX_ROW_CHARACTERS - 100)))).premise[0]) > 900_000
    for size in (limits.MAX_ROW_CHARACTERS + 1, 3 * limits.MAX_ROW_CHARACTERS):
        with pytest.raises(LimitError, match="limit of 1,000,000"):
            data.read(write_file(template.format("a" * size)))


def test_gzip_size_limit_is_enforced_before_first_chunk(write_file, monkeypatch):
    content = ("premise,hypothesis\n" + "é,b\n" * 100_000).encode()
    path = write_file(gzip.compress(content))
    monkeypatch.setattr(limits, "MAX_UNCOMPRESSED_BYTES", len(content))
    assert len(next(data.read_chunks(path))[0])
    monkeypatch.setattr(limits, "MAX_UNCOMPRESSED_BYTES", len(content) - 1)
    with pytest.raises(LimitError, match="unpacks to over"):
        next(data.read_chunks(path))


def test_locate_tracks_rows_until_index_is_reset(write_file):
    pairs = data.read(write_file("premise,hypothesis\na,1\n\nb,2\n\n\nc,3\n"))
    reordered = data.as_pairs(pairs[pairs.premise != "a"].iloc[::-1])
    assert [data.locate(reordered, index) for index in (0, 1)] == ["pairs.csv, row 7", "pairs.csv, row 4"]
    assert data.locate(reordered.reset_index(drop=True), 0) == "row 1"


def test_pairs_with_origin_round_trip_through_parquet(write_file, tmp_path):
    pairs = data.read(write_file("premise,hypothesis\na,1\n\nb,2\n"))
    pairs.to_parquet(tmp_path / "copy.parquet")
    assert list_rows(data.read(tmp_path / "copy.parquet")) == list_rows(pairs)


def test_read_chunks_matches_read_and_keeps_all_columns(write_file, monkeypatch):
    monkeypatch.setattr(source, "MAX_BATCH_ROWS", 2)
    records = [*RECORDS, {"premise": "a", "hypothesis": "b", "label": "-"}, {**RECORDS[0], "late": [1]}]
    path = write_file("\n".join(map(json.dumps, records)), "pairs.jsonl")
    pairs, tables = zip(*data.read_chunks(path), strict=True)
    assert [len(chunk) for chunk in pairs] == [2, 2, 1]
    pd.testing.assert_frame_equal(pd.concat(pairs), data.read(path))
    assert list_rows(pd.concat(tables))[3:] == [["a", "b", "-", None], [*ROWS[0], [1]]]
    assert data.locate(pairs[1], 1) == "pairs.jsonl, row 4"
