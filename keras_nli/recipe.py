"""The training hyperparameters. They are stored with the model, as the defaults of `fit` and `keras-nli train`."""

from dataclasses import dataclass, fields

from keras_nli.utils.errors import make_unknown_name_error
from keras_nli.utils.types import Config
from keras_nli.utils.validation import check_flag, check_number

OPTIMIZERS = ("adam", "adamw", "adamax", "adadelta", "adagrad", "muon", "nadam", "rmsprop", "sgd")


@dataclass(frozen=True)
class Recipe:
    """The training hyperparameters of a zoo entry or a model.

    Args:
        optimizer: the name of a Keras optimizer, from `OPTIMIZERS`.
        learning_rate: the initial learning rate.
        clipnorm: the maximum global norm of the gradient; 0 disables clipping.
        l2: the L2 penalty on every trainable matrix except the embedding table.
        batch_size: the number of pairs in a training batch.
        epochs: the maximum number of epochs.
        patience: the number of epochs without improvement on validation after which `training.train` stops.
        balance_classes: whether `training.train` weights strongly imbalanced classes by their inverse frequency.

    Raises:
        ConfigurationError: if a value is unknown or out of range.

    Example:
        >>> from keras_nli import zoo
        >>> zoo.Recipe(learning_rate=4e-4).batch_size
        32
    """

    optimizer: str = "adam"
    learning_rate: float = 1e-3
    clipnorm: float = 5.0
    l2: float = 0.0
    batch_size: int = 32
    epochs: int = 30
    patience: int = 4
    balance_classes: bool = True

    def __post_init__(self) -> None:
        if self.optimizer not in OPTIMIZERS:
            raise make_unknown_name_error("optimizer", self.optimizer, OPTIMIZERS)
        check_flag("balance_classes", self.balance_classes)
        for field in fields(self):
            if field.type in (int, float):
                check_number(field.name, getattr(self, field.name), integer=field.type is int)

    def get_optimizer_config(self) -> Config:
        """Return the optimizer's config, as `keras.optimizers.get` accepts it."""
        config: Config = {"learning_rate": float(self.learning_rate), "global_clipnorm": self.clipnorm or None}
        if self.optimizer == "muon":  # orthogonalized updates suit hidden layers only; the excluded layers use Adam
            config["exclude_layers"] = ["(^|/)head", "(^|/)exact_match/"]
        return {"class_name": self.optimizer, "config": config}
