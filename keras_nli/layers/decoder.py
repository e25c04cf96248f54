"""A language model conditioned on a sentence vector."""

from contextlib import nullcontext
from typing import Any, Self

import keras
from keras import ops

from keras_nli.layers import kernels
from keras_nli.layers.base import MaskConsumingLayer, Shape, Tensor, register_serializable, resolve_mask
from keras_nli.layers.recurrent import RecurrentEncoder
from keras_nli.utils.errors import ConfigurationError, make_unknown_name_error
from keras_nli.utils.types import Config

CONDITIONINGS = ("every_step", "initial_state")


@register_serializable
class ConditionalDecoder(MaskConsumingLayer):
    """A GRU language model of a target y_1 … y_T, conditioned on a vector v (Kiros et al. 2015).

    With x_1 = 0 and x_t = E[y_{t−1}]:

        "every_step", as in the paper:              s_0 = 0,  s_t = GRU([x_t; v], s_{t−1})
        "initial_state", as in the published code:  s_0 = v,  s_t = GRU(x_t, s_{t−1})
        log-likelihood = Σ_t log softmax(s_t·V + a)[y_t]

    Args:
        units: The state width. With `conditioning="initial_state"` it must equal the width of v.
        vocabulary: The output vocabulary size, or a `Dense` layer that computes the logits and can be shared between
            decoders. It is required only for `targets`.
        conditioning: "every_step" or "initial_state".

    Call arguments:
        words: E[y_1] … E[y_T], (batch, length, width). The layer shifts them right by one step.
        condition: v, (batch, condition_width).
        words_mask: (batch, length), right-padded. The layer excludes padding from the log-likelihood.
        targets: Optional vocabulary indices y_1 … y_T, (batch, length).

    Returns:
        The states, (batch, length, units), with zeros at padding. With `targets`, also the log-likelihood, (batch,).

    Example:
        >>> import numpy as np
        >>> from keras_nli.layers import ConditionalDecoder
        >>> decoder = ConditionalDecoder(4, vocabulary=10)
        >>> outputs = decoder(np.ones((2, 5, 8)), np.ones((2, 6)), targets=np.ones((2, 5), "int32"))
        >>> [tuple(output.shape) for output in outputs]
        [(2, 5, 4), (2,)]
    """

    def __init__(
        self,
        units: int,
        vocabulary: int | keras.layers.Layer | None = None,
        conditioning: str = "every_step",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if conditioning not in CONDITIONINGS:
            raise make_unknown_name_error("conditioning", conditioning, CONDITIONINGS)
        self.units, self.conditioning = units, conditioning
        policy = self.dtype_policy.name
        self.gru = RecurrentEncoder(units, "gru", bidirectional=False, dtype=policy)
        self.vocabulary = keras.layers.Dense(vocabulary, dtype=policy) if isinstance(vocabulary, int) else vocabulary

    def build(self, words_shape: Shape, condition_shape: Shape) -> None:
        is_every_step = self.conditioning == "every_step"
        if not is_every_step and condition_shape[-1] != self.units:
            raise ConfigurationError(
                f"With conditioning='initial_state' and units={self.units}, `condition` must be {self.units} wide, "
                f"not {condition_shape[-1]}."
            )
        self.gru.build((None, None, words_shape[-1] + (condition_shape[-1] if is_every_step else 0)))
        self.gru.trainable = self.trainable  # Keras does not propagate the constructor's `trainable` to sublayers
        if self.vocabulary is not None and not self.vocabulary.built:
            self.vocabulary.build((None, self.units))
            self.vocabulary.trainable &= self.trainable

    def call(
        self,
        words: Tensor,
        condition: Tensor,
        words_mask: Tensor | None = None,
        targets: Tensor | None = None,
        training: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        mask = resolve_mask(words_mask, words)
        shifted_inputs = ops.pad(words, [[0, 0], [1, 0], [0, 0]])[:, :-1]
        if self.conditioning == "every_step":
            tiled_condition = ops.ones_like(words[:, :, :1]) * condition[:, None, :]
            states = self.gru(ops.concatenate([shifted_inputs, tiled_condition], axis=2), mask=mask, training=training)
        else:
            states = self.gru(shifted_inputs, mask=mask, initial_state=condition, training=training)
        return states if targets is None else (states, self._compute_log_likelihood(states, targets, mask))

    def _compute_log_likelihood(self, states: Tensor, targets: Tensor, mask: Tensor) -> Tensor:
        if (output_layer := self.vocabulary) is None:
            raise ConfigurationError("`targets` requires a `vocabulary` size or layer. Received: vocabulary=None.")

        def score_tokens(states: Tensor, targets: Tensor) -> Tensor:
            logits, target_ids = ops.cast(output_layer(states), "float32"), ops.cast(targets[..., 0], "int32")
            return -ops.sparse_categorical_crossentropy(target_ids, logits, from_logits=True)[..., None]

        # The softmax dominates the cost, so removing the padding is faster even on a GPU.
        with kernels.use_kernel("packed") if keras.backend.backend() == "tensorflow" else nullcontext():
            inputs = [states, ops.cast(targets, "float32")[:, :, None]]
            return ops.sum(kernels.get_kernel().map_unpadded(score_tokens, inputs, mask), axis=(1, 2))

    def compute_output_spec(
        self,
        words: Tensor,
        condition: Tensor,
        words_mask: Tensor | None = None,
        targets: Tensor | None = None,
        training: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        states = keras.KerasTensor((*words.shape[:2], self.units), self.compute_dtype)
        return states if targets is None else (states, keras.KerasTensor(words.shape[:1], "float32"))

    def get_config(self) -> Config:
        vocabulary = keras.saving.serialize_keras_object(self.vocabulary)
        if vocabulary is not None:
            # Keras sets this key at a layer's second use, when the enclosing config of the first use is already final.
            vocabulary["shared_object_id"] = id(self.vocabulary)
        return super().get_config() | {"units": self.units, "vocabulary": vocabulary, "conditioning": self.conditioning}

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return cls(**config | {"vocabulary": keras.saving.deserialize_keras_object(config["vocabulary"])})
