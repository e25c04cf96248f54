"""Metrics, plots and HTML reports, computed from arrays and tables."""

from keras_nli.reports.comparison import Comparison, ModelResult, RankedModel, compare
from keras_nli.reports.groups import score_groups
from keras_nli.reports.page import Section, write_report
from keras_nli.reports.plots import (
    plot_accuracy_by_length,
    plot_alignment,
    plot_calibration,
    plot_confusion,
    plot_learning_curves,
)
from keras_nli.reports.prediction import Alignment, Prediction
from keras_nli.reports.scores import ClassScores, Scores, score
from keras_nli.reports.thresholds import score_thresholds

__all__ = [
    "Alignment",
    "ClassScores",
    "Comparison",
    "ModelResult",
    "Prediction",
    "RankedModel",
    "Scores",
    "Section",
    "compare",
    "plot_accuracy_by_length",
    "plot_alignment",
    "plot_calibration",
    "plot_confusion",
    "plot_learning_curves",
    "score",
    "score_groups",
    "score_thresholds",
    "write_report",
]
