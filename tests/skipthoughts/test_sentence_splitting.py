import gzip

import pytest

from keras_nli import InputError
from keras_nli.text import sentences


@pytest.fixture
def split_sentences(tmp_path):
    def split_file_content(content, documents="file", file_name="corpus.txt", encoding=None):
        (tmp_path / file_name).write_bytes(content.encode() if isinstance(content, str) else content)
        source = sentences.open_text_source(tmp_path / file_name, encoding)
        return [text and " ".join(text.split()) for text in sentences.read_sentences(source, documents)]

    return split_file_content


def test_sentences_span_newlines_and_abbreviations_but_not_blank_lines(split_sentences):
    text = 'Chapter 1\r\n\r\nMr. Hale met\r\nDr. Ray. "Why?" She left.'
    assert split_sentences(text) == ["Chapter 1", "Mr. Hale met Dr. Ray.", '"Why?"', "She left.", None]


def test_full_width_punctuation_ends_sentences(split_sentences):
    assert split_sentences("他来了。“走吧！”好。") == ["他来了。", "“走吧！”", "好。", None]


def test_no_break_space_separates_sentences(split_sentences):
    assert split_sentences("It rains.\xa0We stay in.") == ["It rains.", "We stay in.", None]


def test_gzip_file_is_decompressed(split_sentences):
    assert split_sentences(gzip.compress(b"One. Two."), file_name="corpus.txt.gz") == ["One.", "Two.", None]


def test_paragraph_mode_ends_documents_at_blank_lines(split_sentences):
    assert split_sentences("One. Two.\nThree.\n\nFour.", "paragraph") == ["One.", "Two.", "Three.", None, "Four.", None]


def test_line_mode_ends_documents_at_newlines(split_sentences):
    assert split_sentences("One. Two.\nThree.\n\nFour.", "line")[:5] == ["One.", "Two.", None, "Three.", None]


def test_sentences_span_chunk_boundaries(split_sentences, monkeypatch):
    monkeypatch.setattr(sentences, "MAX_CHUNK_LENGTH", 100)
    expected = [f"Sentence {index} is {'very ' * (index % 5)}short." for index in range(200)]
    assert split_sentences(" ".join(expected)) == [*expected, None]


@pytest.mark.parametrize(("relative_path", "message"), [(".", r"\.txt"), ("absent", "absent")])
def test_list_text_files_rejects_path_without_text_files(tmp_path, relative_path, message):
    with pytest.raises(InputError, match=message):
        sentences.list_text_files(tmp_path / relative_path)


@pytest.mark.parametrize(("content", "message"), [(b"abc\0\0\0def", "plain.text"), (b"caf\xe9 au lait", "encoding")])
def test_read_sentences_rejects_undecodable_content(split_sentences, content, message):
    with pytest.raises(InputError, match=message):
        split_sentences(content, encoding="utf-8")
