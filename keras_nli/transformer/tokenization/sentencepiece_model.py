"""The conversion of SentencePiece model files into the format of tokenizer.json."""

import base64
from pathlib import Path

from keras_nli.utils.types import Config

METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}


def convert_sentencepiece_model(path: Path, lowercase: bool) -> Config:
    """Return the definition for a DeBERTa spm.model, equal to the published tokenizer.json without its template."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    model = ModelProto.FromString(path.read_bytes())
    if (spec := model.trainer_spec).model_type != spec.UNIGRAM:
        raise ValueError(f"{path.name} has model_type {spec.ModelType.Name(spec.model_type)}; expected UNIGRAM")
    normalizers: list[Config] = [{"type": "Lowercase"}] if lowercase else []
    normalizers.append({"type": "Strip", "strip_left": True, "strip_right": True})
    if charsmap := model.normalizer_spec.precompiled_charsmap:
        normalizers.append({"type": "Precompiled", "precompiled_charsmap": base64.b64encode(charsmap).decode()})
    normalizers.append({"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "})
    vocabulary = [[entry.piece, entry.score] for entry in model.pieces]
    return {
        "added_tokens": [],
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": METASPACE,
        "model": {"type": "Unigram", "unk_id": spec.unk_id, "vocab": vocabulary},
    }


def convert_fairseq_sentencepiece_model(path: Path) -> Config:
    """Return the definition for XLM-RoBERTa, where fairseq's four special tokens replace the model's first three."""
    definition, special_tokens = convert_sentencepiece_model(path, lowercase=False), ("<s>", "<pad>", "</s>", "<unk>")
    vocabulary = [[token, 0.0] for token in special_tokens] + definition["model"]["vocab"][3:]
    options = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    return {
        "added_tokens": [{"id": index, "content": token} | options for index, token in enumerate(special_tokens)],
        "normalizer": next(
            (step for step in definition["normalizer"]["normalizers"] if step["type"] == "Precompiled"), None
        ),
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, METASPACE]},
        "post_processor": {"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]},
        "model": {"type": "Unigram", "unk_id": 3, "vocab": vocabulary},
    }
