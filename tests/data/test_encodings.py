import pytest

from keras_nli import ConfigurationError, DataError, DataWarning, data

ENGLISH_ROWS = [["A man is playing the guitar in the street.", "Someone is making music outside."]] * 20


@pytest.fixture
def round_trip_rows(tmp_path):
    """A function that writes `rows` as CSV in `file_encoding` and reads them back."""

    def write_and_read_rows(rows, file_encoding, **options):
        lines = map(",".join, [["premise", "hypothesis"], *rows])
        (tmp_path / "pairs.csv").write_bytes("\r\n".join(lines).encode(file_encoding))
        return data.read(tmp_path / "pairs.csv", **options).to_numpy().tolist()

    return write_and_read_rows


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_unicode_encoding_is_detected_without_warning(round_trip_rows, encoding):
    assert round_trip_rows([["Dvořák’s café", "打印机"]], encoding) == [["Dvořák’s café", "打印机"]]


@pytest.mark.parametrize(
    ("encoding", "row"),
    [
        ("cp1250", ["Děti běží přes řeku.", "Příliš mnoho dětí už umí plavat."]),
        ("cp1250", ["Mężczyzna gra na gitarze.", "Ktoś śpiewa piosenkę."]),
        ("cp1251", ["Мужчина играет на гитаре.", "Кто-то играет."]),
        ("cp1252", ["El niño juega.", "¿Quién está aquí?"]),
        ("cp1253", ["Ένας άντρας παίζει κιθάρα.", "Κάποιος παίζει."]),
        ("cp1254", ["Adam gitar çalıyor.", "Birisi müzik yapıyor ve şarkı söylüyor."]),
        ("gb18030", ["今天办公室的打印机坏了", "打印机不能用"]),
    ],
)
def test_legacy_encoding_is_detected_with_warning(round_trip_rows, encoding, row):
    with pytest.warns(DataWarning, match=f"detected encoding is {encoding}.*--encoding"):
        assert round_trip_rows([row], encoding) == [row]


@pytest.mark.parametrize("english_row_count", [0, 20])
@pytest.mark.parametrize(
    "text",
    [
        "It costs £5.",
        "It’s a naïve café.",
        "Mr Müller paid €20 – twice.",
        "González is in São Paulo.",
        "Elle est à côté.",
        "Søren met Señor Muñoz.",
        "Guðmundur is here.",
        "CRÈME FRAÎCHE is sold.",
    ],
)
def test_western_excel_csv_is_not_ambiguous(round_trip_rows, text, english_row_count):
    rows = [*ENGLISH_ROWS[:english_row_count], [text, "The shop is open."]]
    with pytest.warns(DataWarning, match="detected encoding"):
        assert round_trip_rows(rows, "cp1252") == rows


@pytest.mark.parametrize("name", ["Dvořák", "Wałęsa", "Čapek", "Poznań", "Petrović", "Constanţa", "uređaja", "KLJUČA"])
def test_ambiguous_encoding_is_rejected(round_trip_rows, name):
    with pytest.raises(DataError, match=f"ambiguous: cp1252 yields .* yields .*{name}.*encoding="):
        round_trip_rows([*ENGLISH_ROWS, [f"They met {name} there.", "They met."]], "cp1250")


def test_cyrillic_row_in_english_file_is_not_decoded_as_cp1252(round_trip_rows):
    with pytest.raises(DataError, match=r"ambiguous: cp1252 yields .* cp1251 yields .*Мужчина.*encoding="):
        round_trip_rows([*ENGLISH_ROWS, ["Мужчина играет на гитаре.", "Кто-то играет."]], "cp1251")


def test_ambiguous_word_after_sample_is_rejected(round_trip_rows):
    rows = [["It is a café.", "It is open."], *ENGLISH_ROWS * 300, ["They met Dvořák there.", "They met."]]
    with pytest.raises(DataError, match=r"ambiguous: .*Dvořák"):
        round_trip_rows(rows, "cp1250")


def test_specified_encoding_disables_detection(round_trip_rows):
    rows = [*ENGLISH_ROWS, ["They met Dvořák there.", "They met."]]
    assert round_trip_rows(rows, "cp1250", encoding="cp1250") == rows


def test_incorrect_specified_encoding_is_rejected(round_trip_rows):
    with pytest.raises(DataError, match=r"as utf-8.*--encoding"):
        round_trip_rows([["Łódź", "żółw"]], "cp1250", encoding="utf-8")


def test_unknown_encoding_name_is_rejected(round_trip_rows):
    with pytest.raises(ConfigurationError, match="encoding='utf-9'"):
        round_trip_rows(ENGLISH_ROWS, "utf-8", encoding="utf-9")


@pytest.mark.filterwarnings("ignore:.*detected encoding is cp1252")
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_detection_skips_long_ascii_prefix(round_trip_rows, encoding):
    assert round_trip_rows([*ENGLISH_ROWS * 300, ["café", "it’s"]], encoding)[-1] == ["café", "it’s"]


@pytest.mark.parametrize("text", ["<meta charset=iso-8859-1> café", "a +AGE- ~{ab~}"])
def test_cell_text_does_not_select_encoding(round_trip_rows, text):
    assert round_trip_rows([[text, "b"]], "utf-8") == [[text, "b"]]
