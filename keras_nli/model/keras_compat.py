"""Every use of Keras's private names in `keras_nli.model`. None of them has a public equivalent.

`tests/model/test_keras_compat.py` has one test for each, so that a rename in Keras fails there.
"""

import functools
import sys
from typing import Any, TypeAlias

import keras
import tensorflow as tf

# Keras derives the HDF5 paths of a weights file from attribute names. Stored files have the network at this path.
NETWORK_PATH = "layers/functional"
# The attributes in which Keras's optimizers keep one slot variable per trainable variable.
_SLOT_ATTRIBUTES = {
    keras.optimizers.Adam: ("_momentums", "_velocities"),
    keras.optimizers.Adadelta: ("_accumulated_grads", "_accumulated_delta_vars"),
    keras.optimizers.RMSprop: ("_velocities",),
}

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices


class NetworkWrapper(keras.Model):
    """A model that exposes the layers of its functional `network` as its own."""

    network: keras.Model
    # Keras would derive a SavedModel signature from the first call's shapes, with float inputs instead of strings.
    _default_save_signature = None

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._has_strategy = tf.distribute.has_strategy()

    @property
    def layers(self) -> list[keras.layers.Layer]:
        """The layers of `network`. The last one is the classifier."""
        return self.network.layers

    def __dir__(self) -> list[str]:
        # Keras saves the attributes that dir() lists. Saving `layers` would change every path in the file.
        return [name for name in super().__dir__() if name != "layers"]

    def _set_network(self, network: keras.Model) -> None:
        if hasattr(self, "network"):
            self._tracker.untrack(self.network)  # otherwise its weights would remain in `weights`
        self.network = network

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        """Build under a strategy. Keras first averages the replicas' batches, which fails for unequal batch sizes."""
        if not self._has_strategy:
            return
        if iterator is not None:
            *_, batches = next(iter(iterator))
            data_batch = self.distribute_strategy.experimental_local_results(next(batches))[0]
        # The batch size is unspecified, since this worker's shard may be empty.
        specs = tf.nest.map_structure(
            lambda tensor: None if tensor is None else tf.TensorSpec((None, *tensor.shape[1:]), tensor.dtype),
            data_batch,
        )
        with self.distribute_strategy.scope():
            self._symbolic_build(data_batch=specs)


setattr(NetworkWrapper, NETWORK_PATH, property(lambda model: model.network))


class ExtensibleOptimizer(keras.optimizers.Optimizer):
    """A mixin for subclasses of Adam, Adadelta and RMSprop that exposes gradient clipping and the slot variables."""

    def _clip_gradients(self, grads: list[Gradient]) -> list[Gradient]:
        return self.clip_gradients(grads)

    def clip_gradients(self, gradients: list[Gradient]) -> list[Gradient]:
        """Apply Keras's clipping. Keras calls this method once per step, so a subclass can override it."""
        return super()._clip_gradients(gradients)

    def get_slots(self, variable: tf.Variable) -> list[tf.Variable]:
        """Return the optimizer's state for `variable`, such as Adam's momentum and velocity."""
        attributes = next(names for base, names in _SLOT_ATTRIBUTES.items() if isinstance(self, base))
        return [getattr(self, name)[self._get_variable_index(variable)].value for name in attributes]


def unshare_dtype_policies(config: Any) -> Any:
    """Return `config` without the `shared_object_id` of its dtype policies.

    That id is a memory address of the saving process. While loading, `Bidirectional` serializes its layer under the
    layer's address, and deserialization returns the policy instead if the two addresses are equal.
    """
    if isinstance(config, list | tuple):
        return type(config)(map(unshare_dtype_policies, config))
    if not isinstance(config, dict):
        return config
    if config.get("class_name") == "DTypePolicy":
        return {key: value for key, value in config.items() if key != "shared_object_id"}
    return {key: unshare_dtype_policies(value) for key, value in config.items()}


def disable_gradient_reduction(optimizer: keras.optimizers.Optimizer) -> None:
    """Stop `optimizer` from summing gradients over replicas, for a training step that has already summed them."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    if not hasattr(optimizer, "_all_reduce_sum_gradients"):
        raise RuntimeError(f"Training on several replicas is not supported with Keras {keras.__version__}.")
    optimizer._all_reduce_sum_gradients = list


def _enable_network_plots() -> None:
    """Make `plot_model` draw a wrapper's network. Keras draws a subclassed model as one node, and has no hook."""
    original_function = keras.utils.model_to_dot

    @functools.wraps(original_function)
    def model_to_dot(model: keras.Model, *args: Any, **kwargs: Any) -> Any:
        return original_function(model.network if isinstance(model, NetworkWrapper) else model, *args, **kwargs)

    for module in (keras.utils, sys.modules[original_function.__module__]):
        vars(module)["model_to_dot"] = model_to_dot


_enable_network_plots()
