"""The conversion of a checkpoint's tokenizer files into a definition that `SubwordTokenizer` supports."""

import json
from pathlib import Path

from keras_nli.transformer.checkpoint import TOKENIZER_FILES, Checkpoint, read_json
from keras_nli.transformer.joining import PairTemplate
from keras_nli.transformer.tokenization.sentencepiece_model import (
    METASPACE,
    convert_fairseq_sentencepiece_model,
    convert_sentencepiece_model,
)
from keras_nli.utils.errors import ConfigurationError, StorageError
from keras_nli.utils.types import Config

# The `BertNormalizer` option for each key of tokenizer_config.json, which takes precedence, as in transformers.
_BERT_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
# These may be absent from the model's vocabulary. In a sentence they are plain text, like every special token.
_STANDARD_SPECIAL_TOKENS = {"[CLS]", "[SEP]", "[PAD]", "[UNK]", "[MASK]", "<mask>"}
_INVALID_UTF8_BYTES = {0xC0, 0xC1, *range(0xF5, 0x100)}


def read_tokenizer(checkpoint: Checkpoint) -> tuple[str, PairTemplate]:
    """Return the JSON `definition` of a `SubwordVocabulary`, and the special tokens of a pair."""
    options_path = checkpoint.directory / "tokenizer_config.json"
    options = read_json(options_path) if options_path.is_file() else {}
    definition = _read_definition(checkpoint, options)
    model, added_tokens = definition["model"], definition["added_tokens"]
    tokens = model["vocab"]
    token_ids = dict(tokens) if isinstance(tokens, dict) else {piece: index for index, (piece, _) in enumerate(tokens)}
    definition["added_tokens"] = []
    try:
        template = _read_pair_template(definition["post_processor"], token_ids)
        _check_setting("model", model["type"], *_ADAPTERS)
        _ADAPTERS[model["type"]](definition, added_tokens, options)
        token_ids |= {token["content"]: token["id"] for token in definition["added_tokens"]}
        missing_tokens = {token["content"] for token in added_tokens} - token_ids.keys() - _STANDARD_SPECIAL_TOKENS
        _check_setting("added tokens", sorted(missing_tokens)[:5], [])
    except ConfigurationError as error:
        raise ConfigurationError(f"The tokenizer of {checkpoint.name} is not supported: {error}") from None
    max_id = max(*token_ids.values(), template.first, *template.between, template.last)
    if max_id >= (vocab_size := checkpoint.config["vocab_size"]):
        raise StorageError(f"The tokenizer of {checkpoint.name} has the id {max_id}, but vocab_size={vocab_size}.")
    return json.dumps(definition | {"post_processor": None, "truncation": None, "padding": None}), template


def _check_setting(name: str, value: object, *supported_values: object) -> None:
    if value not in supported_values:
        raise ConfigurationError(f"{name} must be {' or '.join(map(repr, supported_values))}. Received: {value!r}.")


def _get_type(component: Config | None) -> str | None:
    return None if component is None else component["type"]


def _read_definition(checkpoint: Checkpoint, options: Config) -> Config:
    """Return the tokenizer as serialized by `tokenizers`, which validates the files and updates their format."""
    import tokenizers

    try:
        source = _read_source(checkpoint.directory, options)
        definition = json.loads(tokenizers.Tokenizer.from_str(source).to_str())
    except Exception as error:  # `tokenizers` raises no narrower class
        raise StorageError(f"The tokenizer of {checkpoint.name} cannot be read: {error}.") from error
    if definition["model"]["type"] == "Unigram":
        # Each round trip through `tokenizers` can change the last bit of a score, which affects tie-breaking.
        definition["model"]["vocab"] = json.loads(source)["model"]["vocab"]
    return definition


def _read_source(directory: Path, options: Config) -> str:
    """Return the content of tokenizer.json, or its equivalent for the first of the older formats that exists."""
    import tokenizers

    path = next((directory / name for name in TOKENIZER_FILES if (directory / name).is_file()), None)
    if path is None:
        raise FileNotFoundError(f"none of {', '.join(TOKENIZER_FILES)} exists")
    match path.name:
        case "tokenizer.json":
            return path.read_text(encoding="utf-8")
        case "vocab.txt":
            return tokenizers.BertWordPieceTokenizer.from_file(str(path)).to_str()
        case "spm.model":
            return json.dumps(convert_sentencepiece_model(path, options.get("do_lower_case", False)))
        case "sentencepiece.bpe.model":
            return json.dumps(convert_fairseq_sentencepiece_model(path))
        case _:
            paths = (str(directory / name) for name in ("vocab.json", "merges.txt"))
            return tokenizers.ByteLevelBPETokenizer.from_file(*paths).to_str()


def _read_pair_template(post_processor: Config | None, token_ids: dict[str, int]) -> PairTemplate:
    import tokenizers

    if _get_type(post_processor) in (None, "ByteLevel"):  # the older formats have no template
        is_bert_style = "[CLS]" in token_ids
        start, separator = ("[CLS]", "[SEP]") if is_bert_style else ("<s>", "</s>")
        _check_setting("missing special tokens", sorted({start, separator} - token_ids.keys()), [])
        separators = [token_ids[separator]] * (1 if is_bert_style else 2)
        return PairTemplate(token_ids[start], separators, token_ids[separator], is_bert_style)
    model = {"type": "WordLevel", "vocab": {"a": 0}, "unk_token": "a"}
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps({"model": model, "post_processor": post_processor}))
    encoding = tokenizer.encode("a", "a")
    ids, segment_ids, separator_count = encoding.ids, encoding.type_ids, max(len(encoding) - 4, 0)
    expected_mask = [1, 0, *[1] * separator_count, 0, 1]
    _check_setting("the pair template's special_tokens_mask", encoding.special_tokens_mask, expected_mask)
    _check_setting("the pair template's segment ids", segment_ids, [0] * len(ids), [0] * (len(ids) - 2) + [1, 1])
    return PairTemplate(ids[0], ids[2:-2], ids[-1], use_segments=any(segment_ids))


def _adapt_word_pieces(definition: Config, added_tokens: list[Config], options: Config) -> None:
    _check_setting("normalizer", _get_type(definition["normalizer"]), "BertNormalizer")
    _check_setting("pre_tokenizer", _get_type(definition["pre_tokenizer"]), "BertPreTokenizer")
    definition["normalizer"] |= {name: options[key] for key, name in _BERT_OPTIONS.items() if key in options}


def _adapt_byte_pairs(definition: Config, added_tokens: list[Config], options: Config) -> None:
    from keras_nli.transformer.tokenization.byte_pairs import list_byte_tokens  # imports TensorFlow

    model, pre_tokenizer = definition["model"], definition["pre_tokenizer"]
    _check_setting("normalizer", _get_type(definition["normalizer"]), None, "NFC")
    _check_setting("pre_tokenizer", _get_type(pre_tokenizer), "ByteLevel")
    _check_setting("use_regex", pre_tokenizer["use_regex"], True)
    for option in ("continuing_subword_prefix", "end_of_word_suffix", "ignore_merges", "dropout"):
        _check_setting(option, model.get(option) or None, None)
    missing_bytes = {byte for byte, token in enumerate(list_byte_tokens()) if token not in model["vocab"]}
    _check_setting("bytes without a token", sorted(missing_bytes - _INVALID_UTF8_BYTES)[:5], [])
    pre_tokenizer["add_prefix_space"] = options.get("add_prefix_space", pre_tokenizer["add_prefix_space"])
    # `BytePairs` matches added tokens anywhere in the normalized text. ModernBERT has them for runs of spaces.
    for token in added_tokens:
        has_options = any(token[option] for option in ("special", "single_word", "lstrip", "rstrip"))
        if token["normalized"] and not has_options and not pre_tokenizer["add_prefix_space"]:
            definition["added_tokens"].append(token)
            model["vocab"][token["content"]] = token["id"]  # `tokenizers` renumbers added tokens that are not in it


def _adapt_unigram(definition: Config, added_tokens: list[Config], options: Config) -> None:
    pre_tokenizer, model = definition["pre_tokenizer"] or {}, definition["model"]
    steps = pre_tokenizer.get("pretokenizers", [pre_tokenizer])
    _check_setting("pre_tokenizer", steps, [METASPACE], [{"type": "WhitespaceSplit"}, METASPACE])
    _check_setting("split_by_punct", options.get("split_by_punct", False), False)
    _check_setting("byte_fallback", model["byte_fallback"], False)
    _check_setting("the type of unk_id", type(model["unk_id"]).__name__, "int")
    # No word contains a space, so a piece with a leading space never matches.
    special_tokens = {token["content"] for token in added_tokens if token["special"]}
    model["vocab"] = [[f" {piece}" if piece in special_tokens else piece, score] for piece, score in model["vocab"]]


# For each model type, a function that validates the definition and modifies it in place.
_ADAPTERS = {"WordPiece": _adapt_word_pieces, "BPE": _adapt_byte_pairs, "Unigram": _adapt_unigram}
