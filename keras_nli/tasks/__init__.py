"""Applications of any predictor: claim checking, zero-shot classification, contradiction search and cascades."""

from keras_nli.tasks.cascade import Cascade
from keras_nli.tasks.claim_report import write_claim_report
from keras_nli.tasks.claims import check_claims
from keras_nli.tasks.contradictions import find_contradictions
from keras_nli.tasks.zero_shot import classify_zero_shot

__all__ = ["Cascade", "check_claims", "classify_zero_shot", "find_contradictions", "write_claim_report"]
