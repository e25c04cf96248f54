import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from keras_nli import DataError, DataWarning, data

CLASS_NAMES = ["contradiction", "entailment", "neutral"]


def write_parquet(path, labels, class_names=None):
    table = pa.table({"premise": [path.name] * len(labels), "hypothesis": ["h"] * len(labels), "label": labels})
    if class_names:
        features = {"label": {"names": class_names, "_type": "ClassLabel"}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(exist_ok=True)
    pq.write_table(table, path)
    return path


@pytest.mark.parametrize("class_names", [CLASS_NAMES, ["same", "related", "different"]])
def test_class_label_names_replace_integers(tmp_path, class_names):
    path = write_parquet(tmp_path / "pairs.parquet", [2, 0, -1, None], class_names)
    ((streamed_pairs, table),) = data.read_chunks(path)
    for pairs in (data.read(path), streamed_pairs):
        assert pairs.label.fillna("").tolist() == [class_names[2], class_names[0], "", ""]
    assert table.label[:3].tolist() == [2, 0, -1]


def test_label_names_apply_to_class_label_names_and_integers(tmp_path):
    path = write_parquet(tmp_path / "pairs.parquet", [0, 1], CLASS_NAMES)
    assert data.read(path, label_names={"contradiction": "no", 1: "yes"}).label.tolist() == ["no", "yes"]


def test_label_names_that_contradict_class_label_names_warn(tmp_path):
    path = write_parquet(tmp_path / "pairs.parquet", [0, 1], CLASS_NAMES)
    with pytest.warns(DataWarning, match="declares label 0 as 'contradiction'"):
        assert data.read(path, label_names={0: "neutral"}).label.tolist() == ["neutral", "entailment"]


def test_integer_outside_class_label_names_is_rejected(tmp_path):
    with pytest.raises(DataError, match="label 3 is not among its class names"):
        data.read(write_parquet(tmp_path / "pairs.parquet", [0, 3], CLASS_NAMES))


def test_minus_one_can_be_marked_as_unlabeled_without_naming_other_integers(tmp_path):
    pairs = data.read(write_parquet(tmp_path / "pairs.parquet", [0, 1, 2, -1]), label_names={-1: None})
    assert data.encode_labels(pairs, data.choose_labels(None, pairs)).tolist() == [0, 1, 2, -1]


def test_list_column_is_rejected(tmp_path):
    pq.write_table(pa.table({"premise": [["A", "dog"]], "hypothesis": ["b"]}), tmp_path / "pairs.parquet")
    with pytest.raises(DataError, match="row 1: the premise is a list"):
        data.read(tmp_path / "pairs.parquet")


@pytest.mark.parametrize(
    "template",
    [
        "train-0000{}-of-00002.parquet",
        "train-0000{0}-of-00002-9f3a{0}.parquet",
        "train/000{}.parquet",
        "train.parquet/part-0000{}.snappy.parquet",
    ],
)
def test_resolve_concatenates_shards(tmp_path, template):
    paths = [write_parquet(tmp_path / template.format(index), [index] * 2, CLASS_NAMES) for index in (0, 1)]
    pairs = data.resolve(tmp_path).train
    assert pairs.label.tolist() == ["contradiction"] * 2 + ["entailment"] * 2
    assert [data.locate(pairs, index) for index in (1, 2)] == [f"{paths[0].name}, row 2", f"{paths[1].name}, row 1"]


@pytest.mark.parametrize(
    ("stems", "message"),
    [
        (["train-00000-of-00002"], "one complete set of 2 shards"),
        (["train-00000-of-00001", "train-00001-of-00002"], "one complete set of 2 shards"),
        (["train_1", "train_2"], "could each be the train part"),
        (["train_en", "train_de"], "could each be the train part"),
    ],
)
def test_resolve_rejects_incomplete_or_ambiguous_files(tmp_path, stems, message):
    for stem in stems:
        write_parquet(tmp_path / f"{stem}.parquet", [0])
    with pytest.raises(DataError, match=message):
        _ = data.resolve(tmp_path).train


def test_reading_one_shard_warns(tmp_path):
    with pytest.warns(DataWarning, match="one of 2 shards"):
        assert len(data.read(write_parquet(tmp_path / "train-00000-of-00002.parquet", [0]))) == 1


def test_same_stem_in_two_formats_warns(tmp_path):
    write_parquet(tmp_path / "train.parquet", [0])
    (tmp_path / "train.csv").write_text("premise,hypothesis\n")
    with pytest.warns(DataWarning, match=r"ignoring train\.csv"):
        assert len(data.resolve(tmp_path).train) == 1
