"""Data augmentation for distillation: pairs derived from the user's pairs, which the teacher then labels."""

from keras_nli.training.distillation.augmentation.leakage import HeldOutPremises
from keras_nli.training.distillation.augmentation.pairs import PairAugmenter

__all__ = ["HeldOutPremises", "PairAugmenter"]
