import io
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve

from keras_nli import reports
from keras_nli.utils.errors import ConfigurationError


@pytest.fixture
def ax():
    return Figure().subplots()


def test_learning_curves_account_for_validation_frequency(ax):
    history = {"loss": [4, 3, 2, 1], "val_loss": [5, 6], "accuracy": [0, 0, 0, 0]}
    assert reports.plot_learning_curves(history, ax=ax) is ax
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[1, 4], [2, 3], [3, 2], [4, 1]], [[2, 5], [4, 6]]]


def test_learning_curves_reject_unknown_metric():
    with pytest.raises(ConfigurationError, match="Did you mean 'accuracy'"):
        reports.plot_learning_curves({"accuracy": [0]}, "acuracy")


def test_calibration_matches_scikit_learn(ax):
    rng = np.random.default_rng(0)
    probabilities, gold = rng.dirichlet([1, 1, 1], 500), rng.integers(-1, 3, 500)
    is_labeled = gold >= 0
    accuracy, confidence = calibration_curve(
        (probabilities.argmax(1) == gold)[is_labeled], probabilities.max(1)[is_labeled], n_bins=10
    )
    reports.plot_calibration(gold, probabilities, ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), np.c_[confidence, accuracy])


def test_calibration_error_weights_bins_by_pair_count(ax):
    # Three pairs at 100% of which two are correct, and one correct pair at 60%: (3 × 1/3 + 0.4) / 4.
    reports.plot_calibration([0, 0, 1, 0], [[1, 0], [1, 0], [1, 0], [0.6, 0.4]], ax=ax)
    assert "model (calibration error 35.0%)" in ax.get_legend_handles_labels()[1]


def test_accuracy_by_length_bins_labeled_pairs(ax):
    reports.plot_accuracy_by_length([-1, 0, 0, 0, 1], np.eye(2)[[0, 0, 0, 0, 0]], [99, 5, 5, 20, 20], ax=ax)
    assert ax.lines[0].get_xydata()[:, 1].tolist() == [1, 0.5]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["5\n(2)", "20\n(2)"]


def test_confusion_has_gold_labels_as_rows(ax):
    reports.plot_confusion(reports.score([0, 0, 0], np.eye(2)[[0, 1, 1]], ["$a_$", "b"]), ax=ax)
    assert {text.get_position(): text.get_text() for text in ax.texts} == {
        (0, 0): "1",
        (1, 0): "2",
        (0, 1): "0",
        (1, 1): "0",
    }
    ax.figure.savefig(io.BytesIO())  # raises if "$a_$" is parsed as mathtext


@pytest.mark.parametrize("length", [0, 2, 500])
def test_plot_alignment_supports_any_premise_length(length):
    alignment = reports.Alignment(("$\\x$",) * length, ("a",), np.zeros((1, length)))
    ax = reports.plot_alignment(alignment)
    ax.figure.savefig(io.BytesIO())
    plt.close(ax.figure)
    assert [image.get_array().shape for image in ax.images] == ([(1, length)] if length else [])
    assert {label.get_text() for label in ax.get_xticklabels()} == set(alignment.premise)
    assert len(ax.get_xticks()) <= 80


@pytest.fixture
def system_fonts(monkeypatch):
    """The paths of the installed fonts, initially none. Matplotlib's cache has only its default font."""
    paths, manager = [], font_manager.fontManager
    monkeypatch.setattr(manager, "ttflist", [font for font in manager.ttflist if font.name == "DejaVu Sans"])
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
    return paths


def write_font(path, character):
    """Write a font whose only glyph is a triangle for `character`."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((500, 800))
    pen.lineTo((1000, 0))
    pen.closePath()
    glyphs, builder = {".notdef": TTGlyphPen(None).glyph(), "triangle": pen.glyph()}, FontBuilder(1000)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap({ord(character): "triangle"})
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Triangle", "styleName": "Regular", "psName": "Triangle"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)


def plot_words(premise_word, hypothesis_word):
    figure = Figure(layout="constrained")
    reports.plot_alignment(reports.Alignment((premise_word,), (hypothesis_word,), [[1]]), ax=figure.subplots())
    return figure


def render_figure(figure, file_format):
    file = io.BytesIO()
    figure.savefig(file, format=file_format)
    return file.getvalue()


def get_svg_texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def test_label_uses_any_installed_font_that_has_its_characters(system_fonts, tmp_path):
    write_font(tmp_path / "triangle.ttf", "猫")
    system_fonts.append(str(tmp_path / "triangle.ttf"))
    assert b'<path id="Triangle' in render_figure(plot_words("猫", "cat"), "svg")


def test_label_without_font_is_text_in_svg(system_fonts):
    assert get_svg_texts(render_figure(plot_words("猫", "<狗>"), "svg")) == ["猫", "<狗>"]


def test_label_without_font_is_text_in_notebook(system_fonts):
    assert get_svg_texts(plot_words("猫", "dog")._repr_html_()) == ["猫"]


def test_label_without_font_shows_code_points_in_png(system_fonts):
    assert render_figure(plot_words("猫", "a狗"), "png") == render_figure(plot_words("<732B>", "a<72D7>"), "png")


def test_learning_curve_name_without_font_is_text_in_svg(system_fonts, ax):
    reports.plot_learning_curves({"损失": [2, 1]}, "损失", ax=ax)
    assert get_svg_texts(render_figure(ax.figure, "svg")) == ["损失"]
