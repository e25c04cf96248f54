"""Ranking of models by accuracy, with a paired significance test of each against the best."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from keras_nli.reports.display import build_terminal_table, render_text
from keras_nli.reports.scores import find_labeled_indices
from keras_nli.utils.errors import ConfigurationError, DataError
from keras_nli.utils.types import Config

if TYPE_CHECKING:
    from rich.console import RenderableType

SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True, eq=False)
class ModelResult:
    """An input of `compare`: a model's predicted label indices, of shape (seeds, pairs), throughput and size."""

    name: str
    predictions: ArrayLike
    pairs_per_second: float
    parameters: int | None
    megabytes: float


@dataclass(frozen=True)
class RankedModel:
    """One model's row of a comparison.

    `accuracy` is the mean of the seeds' `accuracies` and `spread` their standard deviation (None for one seed). The
    best model has no `test` or p-values. `significant` is whether `adjusted_p_value` is below 0.05.
    """

    name: str
    accuracy: float
    spread: float | None
    accuracies: list[float]
    pairs_per_second: float
    parameters: int | None
    megabytes: float
    test: str | None
    p_value: float | None
    adjusted_p_value: float | None
    significant: bool


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`: models in descending order of accuracy on `count` labeled pairs."""

    models: tuple[RankedModel, ...]
    count: int
    unlabelled: int

    @property
    def best(self) -> str:
        return self.models[0].name

    def to_dict(self) -> Config:
        """Return the results as JSON-serializable values."""
        models = [asdict(model) for model in self.models]
        return {"best": self.best, "count": self.count, "unlabelled": self.unlabelled, "models": models}

    def __str__(self) -> str:
        return render_text(self)

    def __rich__(self) -> "RenderableType":
        from rich.console import Group
        from rich.text import Text

        rows = [
            [
                model.name,
                f"{model.accuracy:.1%}" + ("" if model.spread is None else f" ±{100 * model.spread:.1f}"),
                f"{model.pairs_per_second:,.0f}",
                "" if model.parameters is None else f"{model.parameters:,}",
                f"{model.megabytes:,.1f}",
                _format_significance(model),
            ]
            for model in self.models
        ]
        notes = [f"{self.count:,} pairs."]
        if any(model.spread is not None for model in self.models):
            notes.append("± is the standard deviation over seeds.")
        if tests := dict.fromkeys(model.test for model in self.models if model.test):
            adjustment = ", Holm-adjusted" if len(self.models) > 2 else ""
            notes.append(f"p: {' or '.join(tests)}{adjustment}. Unclear means not significant.")
        table = build_terminal_table(["Model", "Accuracy", "Pairs/s", "Parameters", "MB", "Against best"], rows)
        return Group(table, "", Text(" ".join(notes), style="dim"))


def compare(results: Sequence[ModelResult], gold: ArrayLike) -> Comparison:
    """Rank models by accuracy on the same pairs, and test each against the best.

    Args:
        results: The predictions of each model.
        gold: Each pair's label index, or -1 for no gold label.

    Raises:
        ConfigurationError: `results` is empty.
        DataError: The shapes do not match, or no pair has a gold label.

    Example:
        >>> from keras_nli import reports
        >>> results = [reports.ModelResult("a", [[0, 0]], 900, 10, 1), reports.ModelResult("b", [[0, 1]], 90, 99, 4)]
        >>> comparison = reports.compare(results, [0, 1])
        >>> comparison.best, comparison.models[1].significant
        ('b', False)
    """
    gold = np.asarray(gold)
    indices = find_labeled_indices(gold)
    if not results:
        raise ConfigurationError(f"`results` must contain at least one model. Received: results={results!r}.")
    ranking = [(result, _find_correct_predictions(result, gold)[:, indices]) for result in results]
    ranking.sort(key=lambda item: -item[1].mean())
    # The best model is selected on the same data, so the correction covers all pairwise tests. Its tests come first.
    tests = [run_paired_test(first[1], second[1]) for first, second in combinations(ranking, 2)]
    adjusted_p_values = _adjust_with_holm([p_value for _, p_value in tests])
    outcomes = [(None, None, None), *((*test, value) for test, value in zip(tests, adjusted_p_values, strict=True))]
    models = tuple(
        RankedModel(
            name=result.name,
            accuracy=float(is_correct.mean()),
            spread=float(is_correct.mean(1).std(ddof=1)) if len(is_correct) > 1 else None,
            accuracies=is_correct.mean(1).tolist(),
            pairs_per_second=float(result.pairs_per_second),
            parameters=None if result.parameters is None else int(result.parameters),
            megabytes=float(result.megabytes),
            test=test,
            p_value=p_value,
            adjusted_p_value=adjusted_p_value,
            significant=adjusted_p_value is not None and adjusted_p_value < SIGNIFICANCE_LEVEL,
        )
        for (result, is_correct), (test, p_value, adjusted_p_value) in zip(ranking, outcomes, strict=False)
    )
    return Comparison(models, len(indices), len(gold) - len(indices))


def _find_correct_predictions(result: ModelResult, gold: np.ndarray) -> np.ndarray:
    predictions = np.atleast_2d(result.predictions)
    if predictions.shape[1:] != gold.shape or not len(predictions) or predictions.dtype.kind not in "iu":
        raise DataError(
            f"The predictions of {result.name!r} must be integers of shape (seeds, {len(gold)}). "
            f"Received: {predictions.dtype} of shape {predictions.shape}."
        )
    return predictions == gold


def run_paired_test(first_mask: np.ndarray, second_mask: np.ndarray) -> tuple[str, float]:
    """Return the test's name and two-sided p-value for two masks of correct predictions, of shape (seeds, pairs)."""
    from scipy import stats

    if len(first_mask) == len(second_mask) == 1:
        win_count, disagreement_count = int((first_mask & ~second_mask).sum()), int((first_mask != second_mask).sum())
        p_value = float(stats.binomtest(win_count, disagreement_count).pvalue) if disagreement_count else 1.0
        return "exact McNemar test", p_value

    # The variances over pairs and over each model's seeds are summed, with Welch-Satterthwaite degrees of freedom. The
    # interaction of seed and pair is counted twice, so the test is conservative.
    name = "t-test over pairs and seeds"
    differences = first_mask.mean(0) - second_mask.mean(0)
    samples = [sample for sample in (differences, first_mask.mean(1), second_mask.mean(1)) if len(sample) > 1]
    variances = np.array([sample.var(ddof=1) / len(sample) for sample in samples])
    if np.isclose(variances.sum(), 0, atol=1e-20):  # constant differences: use a sign test
        return name, min(1.0, 2 * 0.5 ** int(np.count_nonzero(differences)))
    degrees_of_freedom = variances.sum() ** 2 / (variances**2 / [len(sample) - 1 for sample in samples]).sum()
    return name, float(2 * stats.t.sf(abs(differences.mean()) / variances.sum() ** 0.5, degrees_of_freedom))


def _adjust_with_holm(p_values: list[float]) -> list[float]:
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted.tolist()


def _format_significance(model: RankedModel) -> str:
    if model.adjusted_p_value is None:
        return "best"
    p_value = "p<0.001" if model.adjusted_p_value < 0.001 else f"p={model.adjusted_p_value:.3f}"
    return f"{'worse' if model.significant else 'unclear'}, {p_value}"
