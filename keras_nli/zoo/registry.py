"""The registry of entries."""

import fnmatch
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from keras_nli.layers.base import Tensor
from keras_nli.recipe import Recipe
from keras_nli.text.vectors import VectorSource
from keras_nli.utils.errors import ConfigurationError, make_unknown_name_error
from keras_nli.utils.tensorflow_logs import initialize_devices
from keras_nli.zoo.entries import Entry
from keras_nli.zoo.spaces import Space

if TYPE_CHECKING:
    from keras_nli.model import NLIModel

Builder = TypeVar("Builder", bound=Callable[..., Tensor])

_entries: dict[str, Entry] = {}


def add_entry(new_entry: Entry) -> None:
    if new_entry.name in _entries:
        raise ConfigurationError(f"The zoo already has an entry named {new_entry.name!r}. Pass another `name`.")
    _entries[new_entry.name] = new_entry


def register(
    builder: Callable[..., Tensor] | None = None,
    /,
    *,
    name: str | None = None,
    summary: str = "",
    recipe: Recipe | None = None,
    space: Space | None = None,
    fine_tuning: Mapping[str, Any] | None = None,
    **defaults: Any,
) -> Any:
    """Add an architecture. Use it as `@register`, or as `@register(name=...)` once for each variant.

    Args:
        builder: maps two `Sentence`s to one feature vector per pair. The zoo adds the embedding layer and the
            classifier. Its keyword arguments are the entry's hyperparameters.
        name: defaults to the builder's name.
        summary: defaults to the first line of the builder's docstring.
        recipe: the training settings.
        space: for a hyperparameter, the `Range` or list of values to tune, or None to exclude it from tuning.
        fine_tuning: replacements for defaults when the model starts from packaged weights.
        **defaults: replacements for the builder's defaults.

    Returns:
        `builder` or, if it is omitted, a decorator.

    Raises:
        ConfigurationError: if `name` is already registered, or a hyperparameter is reserved or has no default.

    Example:
        >>> from keras_nli import layers, zoo
        >>> @zoo.register
        ... def bag_of_words(premise, hypothesis, *, mode="mean"):
        ...     pool = layers.Pooling(mode)
        ...     return layers.HeuristicMatching()(*(pool(side.vectors, side.mask) for side in (premise, hypothesis)))
        >>> zoo.entry("bag_of_words").hyperparameters["mode"]
        'mean'
    """

    def register_builder(builder: Builder) -> Builder:
        description = summary or (builder.__doc__ or "").strip().partition("\n")[0]
        arguments = (name or builder.__name__, builder, description, recipe or Recipe(), defaults)
        add_entry(Entry(*arguments, space=space or {}, fine_tuning=fine_tuning or {}))
        return builder

    return register_builder if builder is None else register_builder(builder)


def names(pattern: str = "*") -> list[str]:
    """List the registered entries.

    Args:
        pattern: a shell-style wildcard pattern.

    Returns:
        The matching names, sorted.

    Example:
        >>> from keras_nli import zoo
        >>> zoo.names("esim*")
        ['esim', 'esim_bilinear', 'esim_concat']
    """
    return sorted(fnmatch.filter(_entries, pattern))


def entry(name: str) -> Entry:
    """Look up an entry.

    Args:
        name: one of `names()`.

    Returns:
        The `Entry`, with its defaults, recipe and search space.

    Raises:
        ConfigurationError: if `name` is not registered.

    Example:
        >>> from keras_nli import zoo
        >>> zoo.entry("esim").recipe.optimizer
        'adam'
    """
    if name not in _entries:
        raise make_unknown_name_error("model", name, names())
    return _entries[name]


def get(
    name: str,
    *,
    pretrained: bool = True,
    labels: Sequence[str] | None = None,
    vectors: VectorSource | None = None,
    **hyperparameters: Any,
) -> "NLIModel":
    """Create a model.

    Args:
        name: one of `names()`.
        pretrained: whether to start from the entry's trained weights. Otherwise all weights are random, except the
            word vectors and a skip-thought `encoder` that is passed explicitly.
        labels: the label names. Defaults to entailment, neutral, contradiction.
        vectors: a word-vector file or a gensim `KeyedVectors` that replaces the packaged embedding table. Requires
            `pretrained=False`, except in the skip-thought entries.
        **hyperparameters: any of `entry(name).hyperparameters`. For entries with packaged weights these include
            `convention`: "general" (unrelated sentences are neutral) or "snli" (both sentences describe one scene).

    Returns:
        A compiled `NLIModel`, which takes raw text.

    Raises:
        ConfigurationError: if `name` or a hyperparameter is unknown, invalid or incompatible with the trained weights.

    Example:
        >>> from keras_nli import zoo
        >>> zoo.get("sum_of_words", pretrained=False, labels=["yes", "no"], units=8).labels
        ('yes', 'no')
    """
    from keras_nli.model.forking import reject_forked_process  # also verifies the Keras backend

    reject_forked_process()
    initialize_devices()
    return entry(name).create(pretrained, labels, vectors, hyperparameters)
