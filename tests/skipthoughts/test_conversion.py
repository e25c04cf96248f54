"""Tests of `import_published`, on random weights in the layout of the published files."""

import pickle
import struct
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from keras_nli import skipthoughts, zoo
from keras_nli.utils.errors import StorageError

DICTIONARY = ["the", "The", "UNK", "cat", "odd\u2028token", "sat", "café", "<eos>", "zyxq", ".", "cat"]
# Tokens are case-sensitive, an out-of-vocabulary token is UNK, and a duplicate token has its last row.
ROWS_BY_TEXT = {"The cat sat.": [1, 10, 5, 9], "the café": [0, 6], "the CAT": [0, 2], ".": [9]}
TEXTS = list(ROWS_BY_TEXT)
FILE_NAMES = ["uni_skip.npz", "btable.npy", "dictionary.txt"]


def pickle_as_python_2(rows):
    """Return an object array of float32 `rows` as NumPy pickled it under Python 2, where raw bytes are `str`."""

    def pack_string(value):
        return b"T" + struct.pack("<i", len(value)) + value

    def pack_int(value):
        return b"J" + struct.pack("<i", value)

    def pack_array(shape, type_code, byte_order, flags, content):
        constructor = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85U\1b\x87R"
        dtype = b"cnumpy\ndtype\n" + pack_string(type_code) + b"K\0K\1\x87R(K\3" + pack_string(byte_order) + b"NNN"
        dtype += 2 * pack_int(-1) + pack_int(flags) + b"tb"
        return constructor + b"(K\1(" + b"".join(map(pack_int, shape)) + b"t" + dtype + b"\x89" + content + b"tb"

    items = b"".join(pack_array(row.shape, b"f4", b"<", 0, pack_string(row.tobytes())) for row in rows)
    return b"\x80\2" + pack_array([len(rows)], b"O8", b"|", 63, b"](" + items + b"e") + b"."


def write_table(path, pickle_bytes):
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|O", "fortran_order": False, "shape": (len(DICTIONARY),)})
        file.write(pickle_bytes)


def write_published_files(directory, reference_encoder_class, word_width=6, units=8):
    generator = np.random.default_rng(0)
    reference = reference_encoder_class(generator, word_width, units)
    grus = {"uni": {"encoder": reference.uni}, "bi": {"encoder": reference.forward, "encoder_r": reference.backward}}
    tables = generator.standard_normal((2, len(DICTIONARY), word_width), "float32")
    for half, table in zip(grus, tables, strict=True):
        arrays = {f"{prefix}_{key}": array for prefix, gru in grus[half].items() for key, array in gru.arrays.items()}
        np.savez(directory / f"{half}_skip.npz", Wemb=table, history_errs=np.array([None]), **arrays)
        rows = [row[None] if index % 2 else row for index, row in enumerate(table)]
        write_table(directory / f"{half[0]}table.npy", pickle_as_python_2(rows))
    (directory / "dictionary.txt").write_text("\n".join(DICTIONARY) + "\n", encoding="utf-8")
    return reference, tables


def assert_matches_reference(model, reference, tables, eos):
    for vector, rows in zip(model.encode(TEXTS), ROWS_BY_TEXT.values(), strict=True):
        halves = reference.encode_halves(*tables[:, rows + [DICTIONARY.index("<eos>")] * eos])
        expected = np.concatenate([half / np.linalg.norm(half) for half in halves.values()])
        np.testing.assert_allclose(vector, expected, atol=1e-5, rtol=0)


@pytest.fixture
def published_directory(tmp_path, reference_encoder_class):
    write_published_files(tmp_path, reference_encoder_class)
    return tmp_path


def test_numpy_reads_python_2_fixture(published_directory):
    assert np.load(published_directory / "utable.npy", allow_pickle=True, encoding="latin1")[1].shape == (1, 6)


@pytest.mark.parametrize("eos", [False, True])
def test_converted_and_reloaded_model_matches_reference_gru(tmp_path, reference_encoder_class, eos):
    reference, tables = write_published_files(tmp_path, reference_encoder_class)
    skipthoughts.import_published(tmp_path, TEXTS, eos=eos).save(tmp_path / "converted.npz")
    assert_matches_reference(skipthoughts.load(tmp_path / "converted.npz"), reference, tables, eos)


def test_vocabulary_is_restricted_to_texts(published_directory):
    model = skipthoughts.import_published(published_directory, TEXTS)
    assert set(model.vocabulary.words) == {"The", "the", "cat", "sat", "cafe\u0301", "."}  # NFD


@pytest.mark.slow
def test_published_size_has_4800_dimensions_and_9600_features(tmp_path, reference_encoder_class):
    reference, tables = write_published_files(tmp_path, reference_encoder_class, word_width=620, units=2400)
    model = skipthoughts.import_published(tmp_path, TEXTS)
    assert_matches_reference(model, reference, tables, eos=False)
    assert model.encode(TEXTS).shape == (4, 4800)
    classifier, pairs = zoo.get("skipthought_logistic", encoder=model), list(product(TEXTS, TEXTS))
    is_identical = [premise == hypothesis for premise, hypothesis in pairs]
    classifier.fit(pairs, np.where(is_identical, "entailment", "neutral"), verbose=0)
    assert classifier.get_layer("head").kernel.shape == (9600, 3)
    assert (classifier.predict(pairs).argmax(axis=1) == 0).tolist() == is_identical


def test_import_rejects_pickled_callable_without_executing_it(published_directory):
    marker_path = published_directory / "marker"

    class MarkerCreator:
        def __reduce__(self):
            return Path.touch, (marker_path,)

    write_table(published_directory / "utable.npy", pickle.dumps(MarkerCreator()))
    with pytest.raises(StorageError, match=r"utable\.npy.*not permitted"):
        skipthoughts.import_published(published_directory, TEXTS)
    assert not marker_path.exists()


@pytest.mark.parametrize("file_name", FILE_NAMES)
def test_import_rejects_truncated_file(published_directory, file_name):
    path = published_directory / file_name
    path.write_bytes(path.read_bytes()[:-6])
    with pytest.raises(StorageError, match=file_name):
        skipthoughts.import_published(published_directory, TEXTS)


@pytest.mark.parametrize("file_name", FILE_NAMES)
def test_import_rejects_missing_file(published_directory, file_name):
    (published_directory / file_name).unlink()
    with pytest.raises(StorageError, match=f"lacks {file_name}"):
        skipthoughts.import_published(published_directory, TEXTS)
