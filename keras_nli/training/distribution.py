"""Multi-GPU, multi-worker and mixed-precision training. They train a clone, so the saved model is unaffected."""

import functools
import json
import logging
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_nli.model import NLIModel, replicas
from keras_nli.utils.errors import ConfigurationError, InputError

logger = logging.getLogger(__name__)


def default_strategy(multi_worker: bool = False) -> tf.distribute.Strategy:
    """Return the strategy for all local GPUs or, once this process has joined it, for the cluster in `TF_CONFIG`.

    Args:
        multi_worker: join the cluster in `TF_CONFIG`, which is otherwise ignored. TensorFlow then opens an
            unauthenticated port on every network interface. It can join only before its first operation, so call this
            before creating or loading a model.

    Raises:
        ConfigurationError: if `multi_worker` is True and `TF_CONFIG` is unset or invalid, or TensorFlow has started.

    Example:
        >>> from keras_nli import training
        >>> training.default_strategy().num_replicas_in_sync >= 1
        True
    """
    has_joined = _join_cluster.cache_info().currsize > 0
    return _join_cluster() if multi_worker or has_joined else _create_local_strategy()


@functools.cache
def _join_cluster() -> tf.distribute.Strategy:
    example = '{"cluster": {"worker": ["one:2222", "two:2222"]}, "task": {"type": "worker", "index": 0}}'
    if not os.environ.get("TF_CONFIG"):
        raise ConfigurationError(
            f"--multi-worker (multi_worker=True) requires TF_CONFIG, which is not set. Example: {example}"
        )
    logger.warning(
        "Waiting for the workers of TF_CONFIG. TensorFlow opens its port on every network interface, with no "
        "authentication: keep it behind a firewall."
    )
    try:
        return tf.distribute.MultiWorkerMirroredStrategy()
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ConfigurationError(f"TF_CONFIG is invalid: {error}. Example: {example}") from error
    except RuntimeError as error:
        raise ConfigurationError(
            "Call keras_nli.training.default_strategy(multi_worker=True) before creating or loading a model."
        ) from error


@functools.cache
def _create_local_strategy() -> tf.distribute.Strategy:
    if os.environ.get("TF_CONFIG"):
        logger.warning(
            "Ignoring TF_CONFIG and training on this machine only. To join that cluster, run `keras-nli train` with "
            "--multi-worker, or call training.default_strategy(multi_worker=True)."
        )
    if len(tf.config.list_logical_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Return whether this process writes the results: the task named "chief", or else the first worker.

    Args:
        strategy: the strategy that the training uses.

    Example:
        >>> from keras_nli import training
        >>> training.is_chief(training.default_strategy())
        True
    """
    return not is_multi_worker(strategy) or bool(strategy.extended.should_checkpoint)


def is_multi_worker(strategy: tf.distribute.Strategy) -> bool:
    return isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)


def clone_for_strategy(model: NLIModel, strategy: tf.distribute.Strategy, mixed_precision: bool) -> NLIModel:
    """Return the model to train instead of `model`; on one device at full precision, `model` itself."""
    if not mixed_precision and strategy is model.distribute_strategy:
        return model
    config = model.get_config()
    if mixed_precision:
        config = _set_mixed_policies(config) | {"dtype": "mixed_float16"}
    with strategy.scope():
        clone = type(model).from_config(config)
        clone.recompile(source_model=model)
    for variable, source in zip(clone.network.variables, model.network.variables, strict=True):
        is_broadcast = is_multi_worker(strategy) and source.trainable  # random weights differ between workers
        variable.assign(replicas.broadcast_from_chief(strategy, source.numpy()) if is_broadcast else source.numpy())
        variable.trainable = source.trainable
    return clone


def copy_weights(clone: NLIModel, model: NLIModel) -> NLIModel:
    """Copy the network variables of `clone` into `model`, and return `model`."""
    if clone is not model:
        for variable, source in zip(model.network.variables, clone.network.variables, strict=True):
            variable.assign(source.numpy())
    return model


@contextmanager
def synchronize_workers(strategy: tf.distribute.Strategy, identity: Mapping[str, object]) -> Iterator[None]:
    """Check that all workers have the same `identity` (for a path, its contents), and end with a barrier."""
    if not is_multi_worker(strategy):
        yield
        return
    try:
        checksums = np.array([_compute_checksum(value) for value in identity.values()], np.int64)
        is_different = (checksums != replicas.broadcast_from_chief(strategy, checksums).numpy()).astype(np.int64)
        per_replica = strategy.experimental_distribute_values_from_function(lambda _: tf.constant(is_different))
        mismatch_counts = strategy.reduce("SUM", per_replica, axis=None).numpy()
        if mismatched_keys := [key for key, count in zip(identity, mismatch_counts, strict=True) if count]:
            raise ConfigurationError(
                f"The workers differ in: {', '.join(mismatched_keys)}. Run each with the same command and data and, "
                "to resume, with a shared output directory."
            )
        yield
        replicas.broadcast_from_chief(strategy, 0.0).numpy()
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
        raise InputError("Another worker has stopped; see its log. Restart all workers with --resume.") from error


def _compute_checksum(value: object) -> int:
    if isinstance(value, Path):
        return zlib.crc32(value.read_bytes()) if value.exists() else 0
    return zlib.crc32(json.dumps(value).encode())


def _set_mixed_policies(config: Any) -> Any:
    """Return a copy of the nested `config` with "mixed_float16" for each "float32" dtype policy."""
    if isinstance(config, list | tuple):
        return type(config)(map(_set_mixed_policies, config))
    if not isinstance(config, dict):
        return config
    if config.get("class_name") == "DTypePolicy" and config["config"]["name"] == "float32":
        return config | {"config": {"name": "mixed_float16"}}
    return {key: _set_mixed_policies(value) for key, value in config.items()}
