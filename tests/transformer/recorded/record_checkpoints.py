"""Record the outputs of the `transformers` library, which the tests use as their reference.

    python tests/transformer/recorded/record_checkpoints.py tiny|published

It requires PyTorch and transformers. `tiny` writes tiny.json: for each model type a config, a tokenizer, the tensor
shapes and the logits. The tests regenerate the weights with `draw_weights`. `published` downloads checkpoints, and
writes their logits to published.json.
"""

import csv
import json
import re
import sys
import tempfile
import zlib
from collections import Counter
from pathlib import Path

import numpy as np

DIRECTORY = Path(__file__).parent
PAIRS = [
    ["A man plays a guitar on the stage.", "Someone is making music."],
    ["The shop is shut.", "The shop is open."],
    ["Two dogs run in the park.", "It rains."],
    ["No.", "The children are not at home."],
    ["?", "."],
    ["a", "It is."],
    ["Straße  café 猫 🙂\n", " a"],
]
# The first exceeds ModernBERT's sliding window and DeBERTa's range of unbucketed distances.
PUBLISHED_PAIRS = [
    [" ".join(f"Train {index} left the station late." for index in range(24)), "Some trains were not on time."],
    ["门是开着的。", "Die Tür ist geschlossen."],
    *PAIRS,
]
PUBLISHED_NAMES = [
    "cross-encoder/nli-MiniLM2-L6-H768",
    "cross-encoder/nli-deberta-v3-xsmall",
    "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli",
    "facebook/bart-large-mnli",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    # These have no classifier with several labels, so they get one from `draw_weights`.
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "FacebookAI/xlm-roberta-base",
    "answerdotai/ModernBERT-base",
]
LABELS = {0: "CONTRADICTION", 1: "ENTAILMENT", 2: "NEUTRAL"}
MAX_TOKENS = 64

# The feed-forward matrices exceed the minimum size for int8 quantization.
SIZES = {"hidden_size": 16, "intermediate_size": 640, "num_hidden_layers": 2, "num_attention_heads": 2}
BERT = SIZES | {"layer_norm_eps": 1e-3}
ROBERTA = BERT | {"max_position_embeddings": MAX_TOKENS + 2, "type_vocab_size": 1}
MODERNBERT = SIZES | {"num_hidden_layers": 3, "global_attn_every_n_layers": 2, "local_attention": 8, "norm_eps": 1e-3}
MODERNBERT |= dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 1)
MODERNBERT_BIASES = dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), True)
DEBERTA = BERT | {"pooler_hidden_size": 16}
RELATIVE = DEBERTA | {"relative_attention": True, "position_buckets": 8}
DEBERTA_V3 = RELATIVE | {"position_biased_input": False, "norm_rel_ebd": "layer_norm", "share_att_key": True}
BART = {"d_model": 16, "encoder_ffn_dim": 640, "encoder_layers": 2, "encoder_attention_heads": 2}
# Name: model type, tokenizer name and config.
TINY_CHECKPOINTS = {
    "bert": ("bert", "word_piece", BERT),
    "roberta": ("roberta", "bpe", ROBERTA),
    "xlm_roberta": ("xlm-roberta", "fairseq_unigram", ROBERTA),
    "distilbert": ("distilbert", "word_piece", {"dim": 16, "hidden_dim": 640, "n_layers": 2, "n_heads": 2}),
    "deberta": ("deberta-v2", "unigram", DEBERTA_V3 | {"pos_att_type": "p2c|c2p"}),
    "modernbert": ("modernbert", "bpe_with_added_tokens", MODERNBERT | {"classifier_pooling": "mean"}),
    "bart": ("bart", "bpe", BART | {"decoder_ffn_dim": 24, "decoder_layers": 2, "decoder_attention_heads": 4}),
    "bert_unigram": ("bert", "fairseq_unigram", BERT),
    "modernbert_biases": (
        "modernbert",
        "bpe_with_added_tokens",
        MODERNBERT | MODERNBERT_BIASES | {"num_hidden_layers": 2, "local_rope_theta": 50.0},
    ),
    "deberta_unused_terms": ("deberta-v2", "unigram", DEBERTA | {"pos_att_type": "p2c"}),
    "deberta_convolution": ("deberta-v2", "unigram", RELATIVE | {"conv_kernel_size": 3, "pos_att_type": ["c2p"]}),
    "deberta_unshared_keys": (
        "deberta-v2",
        "unigram",
        DEBERTA | {"relative_attention": True, "pos_att_type": "p2c|c2p", "max_relative_positions": 10},
    ),
    "deberta_one_block": (
        "deberta-v2",
        "unigram",
        RELATIVE
        | {"num_hidden_layers": 1, "type_vocab_size": 2, "embedding_size": 8, "pos_att_type": "p2c"}
        | {"conv_kernel_size": 5, "conv_groups": 2, "max_relative_positions": 20},
    ),
}


def draw_weights(shapes):
    """Return random tensors that depend only on their names and shapes. The stream of `RandomState` is stable."""
    weights = {}
    for name, shape in shapes.items():
        mean = float("norm" in name.lower() and name.endswith("weight"))
        scale = shape[1] ** -0.5 if len(shape) == 2 and not re.search("embed|shared", name) else 0.3
        weights[name] = np.random.RandomState(zlib.crc32(name.encode())).normal(mean, scale, shape).astype(np.float32)
    return weights


def create_tokenizers():
    from tokenizers import BertWordPieceTokenizer, ByteLevelBPETokenizer, Tokenizer, normalizers, processors
    from tokenizers.models import Unigram
    from tokenizers.pre_tokenizers import Metaspace, Sequence, WhitespaceSplit

    with (DIRECTORY.parents[2] / "keras_nli/data/sample/train.tsv").open(encoding="utf-8") as file:
        texts = [row["premise"] for row in csv.DictReader(file, delimiter="\t")]
    texts += ["aaaaaaaa   ---- Straße café 猫 it's we'll 2024\n\n\t\t"] * 20
    words = [word for word, _ in Counter(re.findall("[a-z]+", " ".join(texts).lower())).most_common(40)]
    characters = "abcdefghijklmnopqrstuvwxyzß0123.,'猫"

    suffixes = [f"##{piece}" for piece in (*characters, "ing", "ed", "aa")]
    tokens = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *characters, *suffixes, *words])
    word_piece = BertWordPieceTokenizer({token: index for index, token in enumerate(tokens)})

    bpe = ByteLevelBPETokenizer()
    bpe.train_from_iterator(texts, 400, special_tokens=["<s>", "<pad>", "</s>", "<unk>"], show_progress=False)
    bpe.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))

    modern_bpe = Tokenizer.from_str(bpe.to_str())
    modern_bpe.normalizer = normalizers.NFC()
    modern_bpe.add_special_tokens(["[CLS]", "[SEP]"])
    modern_bpe.add_tokens(["  ", "    ", "|||URL|||", "[unused0]"])
    special_ids = [(token, modern_bpe.token_to_id(token)) for token in ("[CLS]", "[SEP]")]
    modern_bpe.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", "[CLS] $A [SEP] $B [SEP]", special_ids)

    def create_unigram(special_tokens, pre_tokenizer, post_processor):
        pieces = dict.fromkeys(["▁", *characters, *"AT<>/", "ing", *(f"▁{word}" for word in words)])
        vocabulary = [(token, 0.0) for token in special_tokens]
        vocabulary += [(piece, -3 - index / 64) for index, piece in enumerate(pieces)]
        tokenizer = Tokenizer(Unigram(vocabulary, 3))
        tokenizer.add_special_tokens(special_tokens)
        tokenizer.pre_tokenizer, tokenizer.post_processor = pre_tokenizer, post_processor
        return tokenizer

    bert_template = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    unigram = create_unigram(["[PAD]", "[CLS]", "[SEP]", "[UNK]"], Metaspace(), bert_template)
    unigram.add_special_tokens(["[MASK]"])
    fairseq_unigram = create_unigram(
        ["<s>", "<pad>", "</s>", "<unk>"], Sequence([WhitespaceSplit(), Metaspace()]), bpe.post_processor
    )
    return {
        "word_piece": word_piece,
        "bpe": bpe,
        "bpe_with_added_tokens": modern_bpe,
        "unigram": unigram,
        "fairseq_unigram": fairseq_unigram,
    }


def assign_random_weights(model, names):
    """Return the shapes of the parameters `names`, after assigning them with `draw_weights`."""
    import torch

    parameters = dict(model.named_parameters())
    shapes = {name: list(parameters[name].shape) for name in sorted(names)}
    for name, values in draw_weights(shapes).items():
        parameters[name].data.copy_(torch.from_numpy(values))
    return shapes


def compute_logits(model, inputs):
    import torch

    with torch.inference_mode():
        outputs = model.eval()(**{name: torch.tensor([values]) for name, values in inputs.items()})
    return [round(logit, 7) for logit in outputs.logits[0].tolist()]


def record_tiny_checkpoints():
    from transformers import AutoConfig, AutoModelForSequenceClassification

    tokenizers, records = create_tokenizers(), {}
    for name, (model_type, tokenizer_name, options) in TINY_CHECKPOINTS.items():
        tokenizer = tokenizers[tokenizer_name]
        defaults = {"vocab_size": tokenizer.get_vocab_size(), "max_position_embeddings": MAX_TOKENS, "id2label": LABELS}
        model = AutoModelForSequenceClassification.from_config(AutoConfig.for_model(model_type, **defaults | options))
        shapes, logits = assign_random_weights(model, dict(model.named_parameters())), []
        for encoding in tokenizer.encode_batch(list(map(tuple, PAIRS))):
            segments = {"token_type_ids": encoding.type_ids} if model_type in ("bert", "deberta-v2") else {}
            logits.append(compute_logits(model, {"input_ids": encoding.ids} | segments))
        with tempfile.TemporaryDirectory() as directory:
            model.save_pretrained(directory)
            config = json.loads(Path(directory, "config.json").read_text())
        records[name] = {"config": config, "tokenizer": tokenizer_name, "shapes": shapes, "logits": logits}
    definitions = {name: json.loads(tokenizer.to_str()) for name, tokenizer in tokenizers.items()}
    return {"pairs": PAIRS, "tokenizers": definitions, "checkpoints": records}


def record_published_checkpoints():
    from huggingface_hub import hf_hub_download
    from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

    records = {}
    for name in PUBLISHED_NAMES:
        config, tokenizer = AutoConfig.from_pretrained(name), AutoTokenizer.from_pretrained(name)
        if not config.architectures[0].endswith("ForSequenceClassification") or config.num_labels == 1:
            config.id2label = LABELS
        model, report = AutoModelForSequenceClassification.from_pretrained(
            name, config=config, dtype="float32", ignore_mismatched_sizes=True, output_loading_info=True
        )
        new_names = [*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]
        records[name] = {
            "revision": Path(hf_hub_download(name, "config.json")).parent.name,
            "labels": [config.id2label[index] for index in range(config.num_labels)],
            "head_shapes": assign_random_weights(model, new_names),
            "logits": [compute_logits(model, tokenizer(*pair)) for pair in PUBLISHED_PAIRS],
        }
    return {"pairs": PUBLISHED_PAIRS, "checkpoints": records}


def format_json(content, depth):
    """Return JSON with a separate line for each key of the outer `depth` levels."""
    if depth == 0 or not isinstance(content, dict):
        return json.dumps(content, ensure_ascii=False)
    lines = [f"{json.dumps(key)}: {format_json(value, depth - 1)}" for key, value in content.items()]
    return "{\n" + re.sub("(?m)^", "  ", ",\n".join(lines)) + "\n}"


if __name__ == "__main__":
    import transformers

    recording = {"tiny": record_tiny_checkpoints, "published": record_published_checkpoints}[sys.argv[1]]()
    text = format_json({"transformers_version": transformers.__version__} | recording, depth=3)
    (DIRECTORY / f"{sys.argv[1]}.json").write_text(text + "\n", encoding="utf-8")
