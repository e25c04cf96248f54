import gzip
import pickle
import struct
import zipfile

import numpy as np
import pytest
from gensim.models import FastText, KeyedVectors, Word2Vec
from gensim.models.fasttext import save_facebook_model
from hypothesis import given
from hypothesis import strategies as st

from keras_nli import ConfigurationError, DataError, DataWarning
from keras_nli.text import load_vectors
from keras_nli.text.embedding_table import load_embedding_table
from keras_nli.text.vectors import read_vectors
from keras_nli.text.vocabulary import Vocabulary

GLOVE_TEXT = b"the 0.125 -1.5 3\ncat 1e-3 0.5 0.25\n2010 4 5 6\n"
GLOVE_WORDS, GLOVE_MATRIX = ["the", "cat", "2010"], np.float32([[0.125, -1.5, 3], [0.001, 0.5, 0.25], [4, 5, 6]])
SENTENCES = [["the", "cat", "sat"], ["the", "dog", "sat"], ["the", "café"]]


@pytest.fixture(scope="module")
def fasttext_model():
    return FastText(SENTENCES, vector_size=8, min_count=1, bucket=5, epochs=1, workers=1)


@pytest.fixture
def fasttext_path(fasttext_model, tmp_path):
    save_facebook_model(fasttext_model, str(tmp_path / "vectors.bin"))
    return tmp_path / "vectors.bin"


def read_source(source, required_words=(), frequent_word_count=10**9, normalize=str):
    return read_vectors(
        source, required_words=required_words, frequent_word_count=frequent_word_count, normalize=normalize
    )


def write_file(directory, content, name="vectors.txt"):
    (directory / name).write_bytes(content)
    return directory / name


def compress_file(path, suffix):
    if suffix == ".gz":
        return write_file(path.parent, gzip.compress(path.read_bytes()), "vectors.gz")
    if suffix == ".zip":
        with zipfile.ZipFile(path.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(path, f"directory/{path.name}")
            archive.writestr("README.txt", "About these vectors")
            archive.writestr(f"__MACOSX/directory/._{path.name}", "")
        return path.with_suffix(".zip")
    return path


def create_keyed_vectors(words, dimension=7):
    vectors = KeyedVectors(dimension)
    vectors.add_vectors(words, np.random.default_rng(0).normal(size=(len(words), dimension)))
    return vectors


def assert_source_equals(source, expected_words, expected_matrix):
    words, matrix = read_source(source)
    assert words == expected_words
    np.testing.assert_array_equal(matrix, expected_matrix, strict=True)


@pytest.mark.parametrize("suffix", ["", ".gz", ".zip"])
@pytest.mark.parametrize(("is_binary", "has_header"), [(True, True), (False, True), (False, False)])
def test_read_supports_word2vec_and_glove_formats(tmp_path, is_binary, has_header, suffix):
    expected = create_keyed_vectors(["the", "Café", "猫", "1.5", "no\xa0break", *(f"w{index}" for index in range(50))])
    expected.save_word2vec_format(str(tmp_path / "vectors.vec"), binary=is_binary, write_header=has_header)
    assert_source_equals(compress_file(tmp_path / "vectors.vec", suffix), expected.index_to_key, expected.vectors)


@pytest.mark.parametrize("suffix", ["", ".gz", ".zip"])
def test_read_supports_fasttext_binary(fasttext_model, fasttext_path, suffix):
    words, matrix = read_source(compress_file(fasttext_path, suffix))
    assert words == fasttext_model.wv.index_to_key
    np.testing.assert_allclose(matrix, fasttext_model.wv.vectors, atol=1e-7)


@pytest.mark.timeout(60)
@pytest.mark.parametrize("byte_count", [20, 95, -200], ids=["header", "vocabulary", "matrix"])
def test_read_rejects_truncated_fasttext_binary(fasttext_path, byte_count):
    fasttext_path.write_bytes(fasttext_path.read_bytes()[:byte_count])
    with pytest.raises(DataError, match=r"vectors\.bin.*(truncated|failed to load)"):
        read_source(fasttext_path)


def test_read_rejects_supervised_fasttext_model(fasttext_path):
    content = bytearray(fasttext_path.read_bytes())
    struct.pack_into("<i", content, 72, 2)  # the label count
    with pytest.raises(DataError, match="Supervised"):
        read_source(write_file(fasttext_path.parent, content))


def test_word2vec_binary_skips_line_breaks_duplicates_and_undecodable_words(tmp_path):
    items = zip([b"the", b"cat", b"2010", b"cat", b"caf\xc3"], [*GLOVE_MATRIX, *GLOVE_MATRIX], strict=False)
    path = write_file(tmp_path, b"5 3\n" + b"".join(word + b" " + vector.tobytes() + b"\n" for word, vector in items))
    with pytest.warns(DataWarning, match="Dropped 1 word vectors.*UTF-8"):
        assert_source_equals(path, GLOVE_WORDS, GLOVE_MATRIX)


@pytest.mark.parametrize("load_source", [read_source, load_vectors])
@pytest.mark.parametrize("suffix", ["", ".gz", ".zip"])
def test_pickle_is_not_loaded_by_default(tmp_path, monkeypatch, load_source, suffix):
    create_keyed_vectors(["cat"]).save(str(tmp_path / "vectors.bin"))
    monkeypatch.setattr(KeyedVectors, "load", lambda *_: pytest.fail("The pickle was loaded."))
    with pytest.raises(DataError, match=r"is a pickle.*allow_pickle=True"):
        load_source(compress_file(tmp_path / "vectors.bin", suffix))


@pytest.mark.parametrize("name", ["vectors.kv", "vectors.model", "vectors.model.gz"])
def test_allow_pickle_loads_native_gensim_file(tmp_path, name):
    model = Word2Vec(SENTENCES, vector_size=8, min_count=1, epochs=1, workers=1)
    (model.wv if name.endswith(".kv") else model).save(str(tmp_path / name), sep_limit=0)  # arrays in separate files
    assert_source_equals(load_vectors(tmp_path / name, allow_pickle=True), model.wv.index_to_key, model.wv.vectors)


def test_allow_pickle_rejects_pickle_without_vectors(tmp_path):
    with pytest.raises(DataError, match=r"other\.model.*failed to load"):
        load_vectors(write_file(tmp_path, pickle.dumps({"vectors": [0.5]}), "other.model"), allow_pickle=True)


def test_allow_pickle_must_be_boolean(tmp_path):
    with pytest.raises(ConfigurationError, match="allow_pickle"):
        load_vectors(write_file(tmp_path, GLOVE_TEXT), allow_pickle="false")


def test_load_vectors_returns_keyed_vectors_for_text(tmp_path):
    np.testing.assert_array_equal(load_vectors(write_file(tmp_path, GLOVE_TEXT))[GLOVE_WORDS], GLOVE_MATRIX)


def test_embedding_table_accepts_loaded_vectors(tmp_path):
    vocabulary, table = load_embedding_table(Vocabulary(()), load_vectors(write_file(tmp_path, GLOVE_TEXT)))
    np.testing.assert_array_equal(table[vocabulary.encode("The cat 2010")[1:]], GLOVE_MATRIX)


@pytest.mark.parametrize("name", ["glove.500.50d.txt", "glove.840B.300d_top256.txt"])
def test_read_matches_gensim_on_published_glove(corpora_directory, tmp_path, name):
    # The header is added because gensim leaves the file open with no_header=True.
    lines = (corpora_directory / "glove" / name).read_bytes().splitlines(keepends=True)
    header = b"%d %d\n" % (len(lines), len(lines[0].split()) - 1)
    expected = KeyedVectors.load_word2vec_format(write_file(tmp_path, b"".join([header, *lines])))
    assert_source_equals(corpora_directory / "glove" / name, expected.index_to_key, expected.vectors)


@pytest.mark.filterwarnings("ignore:Dropped .* word vectors:keras_nli.DataWarning")  # only some examples drop a word
@given(
    st.lists(st.text("aAbB-", min_size=1, max_size=2), min_size=1, unique=True),
    st.sets(st.text("ab", min_size=1, max_size=2)),
    st.integers(0, 6),
)
def test_read_selects_frequent_and_required_words_preferring_exact_matches(
    source_words, required_words, frequent_word_count
):
    vectors = create_keyed_vectors(source_words)
    words, matrix = read_source(
        vectors, required_words, frequent_word_count, lambda word: None if "-" in word else word.lower()
    )
    unique_words = dict.fromkeys(word.lower() for word in source_words if "-" not in word)
    assert words == [
        word for rank, word in enumerate(unique_words) if rank < frequent_word_count or word in required_words
    ]
    assert matrix.shape == (len(words), 7)
    for word, row in zip(words, matrix, strict=True):
        key = word if word in source_words else next(key for key in source_words if key.lower() == word)
        np.testing.assert_array_equal(row, vectors[key])


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + GLOVE_TEXT,
        b"\xef\xbb\xbf3 3\r\n" + GLOVE_TEXT.replace(b"\n", b" \r\n"),
        b"\n" + GLOVE_TEXT.replace(b"\n", b"\n\n"),
        GLOVE_TEXT.replace(b" ", b"\t"),
        GLOVE_TEXT.replace(b" ", b"  "),
        GLOVE_TEXT.rstrip(),
        GLOVE_TEXT + b"cat 9 9 9\n",
        b"4 3\n" + GLOVE_TEXT + b"  9 9 9\n",
    ],
)
def test_read_tolerates_text_format_variations(tmp_path, content):
    assert_source_equals(write_file(tmp_path, content), GLOVE_WORDS, GLOVE_MATRIX)


def test_undecodable_word_in_text_is_dropped_with_warning(tmp_path):
    with pytest.warns(DataWarning, match="Dropped 1 word vectors.*UTF-8"):
        assert_source_equals(write_file(tmp_path, GLOVE_TEXT + b"caf\xc3 9 9 9\n"), GLOVE_WORDS, GLOVE_MATRIX)


def test_read_supports_words_with_spaces(tmp_path):
    words, matrix = read_source(write_file(tmp_path, b"route 66 7 8 9\n" + GLOVE_TEXT + b". . . 1 2 3\n"))
    assert words == ["route 66", *GLOVE_WORDS, ". . ."]
    assert matrix[[0, -1]].tolist() == [[7, 8, 9], [1, 2, 3]]


def test_unselected_text_rows_are_not_parsed(tmp_path):
    path = write_file(tmp_path, GLOVE_TEXT + b"dog x y z\n")
    assert read_source(path, frequent_word_count=1, required_words={"2010"})[0] == ["the", "2010"]


def test_archive_with_multiple_files_requires_member_path(tmp_path):
    path = tmp_path / "glove.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("3d.txt", GLOVE_TEXT)
        archive.writestr("2d.txt", "dog 1 2\n")
    for invalid_path in (path, path / "4d.txt"):
        with pytest.raises(DataError, match=r"contains 3d.txt, 2d.txt.*glove.zip/3d.txt"):
            read_source(invalid_path)
    assert read_source(path / "2d.txt")[0] == ["dog"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("v.txt", b"", "Expected GloVe"),
        ("v.tsv", b"It rains.\tIt is wet.\t1\nIt snows.\tIt is hot.\t0\n", "Expected GloVe"),
        ("v.txt", GLOVE_TEXT.decode().encode("utf-16"), "UTF-8"),
        ("v.txt", GLOVE_TEXT.replace(b"\n", b"\r"), "carriage returns"),
        ("v.txt", GLOVE_TEXT + b"dog 1 2", "Line 4 has 2 numbers; expected 3"),
        ("v.txt", b"dog 1 2\n" + GLOVE_TEXT, "Line 1 has 2 numbers; expected 3"),
        ("v.txt", GLOVE_TEXT + b"dog 0.1234 1 2 3\n", "Line 4 has 4 numbers; expected 3"),
        ("v.vec", b"3 4\n" + GLOVE_TEXT, "Line 2 has 3 numbers; expected 4"),
        ("v.vec", b"5 3\n" + GLOVE_TEXT, "declares 5 words, but the file contains 3"),
        ("v.bin", b"2 3\nthe " + bytes(12) + b"cat " + bytes(5), "declares 2 vectors, and it contains 1"),
        ("v.bin", b"3000000 300\nthe " + bytes(1200), "truncated.*declares 3,000,000 vectors"),
        ("v.txt", GLOVE_TEXT + b"dog 1 two 3\n", "'dog' does not contain 3 numbers"),
        ("v.txt", GLOVE_TEXT + b"dog 1 nan 3\n", "'dog' contains NaN"),
        ("v.txt", GLOVE_TEXT + b"dog 1 1e60 3\n", "'dog' contains NaN or infinity"),
        ("v.gz", gzip.compress(GLOVE_TEXT, mtime=0)[:-12], "truncated"),
        ("v.zip", b"PK\x03\x04", "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_file_error_names_path_and_cause(tmp_path, name, content, message):
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        read_source(write_file(tmp_path, content, name))


def test_read_rejects_source_that_is_not_a_file(tmp_path):
    for source, message in [(tmp_path / "missing.txt", "No such file"), (tmp_path, "directory"), ({}, "KeyedVectors")]:
        with pytest.raises(DataError, match=message):
            read_source(source)


def test_multi_token_words_are_dropped_with_warning():
    vectors = create_keyed_vectors(["the", "covid-19", "New_York", "打印机", "Cat"])
    with pytest.warns(DataWarning, match="Dropped 3 word vectors.*'covid-19', 'New_York', '打印机'"):
        assert read_source(vectors, normalize=Vocabulary(()).normalize_token)[0] == ["the", "cat"]


def test_lookup_of_additional_words_does_not_repeat_warning():
    vectors = create_keyed_vectors(["covid-19", "Cat"])
    assert read_source(vectors, ["cat"], frequent_word_count=0, normalize=Vocabulary(()).normalize_token)[0] == ["cat"]
