"""ESIM with the bilinear scorer in idiomatic PyTorch: the baseline of `speed.py` and `gpu.py`."""

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence


class ESIM(nn.Module):
    def __init__(self, embeddings, units=300, dropout=0.5, class_count=3, exact_match=False):
        super().__init__()
        self.embedding = nn.Embedding.from_pretrained(torch.as_tensor(embeddings))
        self.encoder = nn.LSTM(embeddings.shape[1], units, bidirectional=True, batch_first=True)
        self.exact_match = nn.Linear(3, 4 * units, bias=False) if exact_match else None
        self.bilinear = nn.Linear(2 * units, 2 * units, bias=False)
        self.projection = nn.Linear(8 * units, units)
        self.composition = nn.LSTM(units, units, bidirectional=True, batch_first=True)
        self.hidden = nn.Linear(8 * units, units)
        self.head = nn.Linear(units, class_count)
        self.dropout = nn.Dropout(dropout)

    def forward(self, premise, hypothesis):
        masks = premise > 0, hypothesis > 0
        lengths = [mask.sum(1).cpu() for mask in masks]
        a, b = (  # named as in Chen et al. 2017
            run_lstm(self.encoder, self.dropout(self.embedding(ids)), side_lengths)
            for ids, side_lengths in zip((premise, hypothesis), lengths, strict=True)
        )
        if self.exact_match:
            a, b = self.mark_matches(a, premise, hypothesis), self.mark_matches(b, hypothesis, premise)
        scores = a @ self.bilinear(b).transpose(1, 2)
        a_aligned = scores.masked_fill(~masks[1][:, None], -torch.inf).softmax(2) @ b
        b_aligned = scores.transpose(1, 2).masked_fill(~masks[0][:, None], -torch.inf).softmax(2) @ a
        pooled = []
        for encoded, aligned, mask, side_lengths in zip((a, b), (a_aligned, b_aligned), masks, lengths, strict=True):
            matched = self.projection(torch.cat([encoded, aligned, encoded - aligned, encoded * aligned], 2)).relu()
            states = run_lstm(self.composition, self.dropout(matched), side_lengths)
            pooled += [
                states.sum(1) / mask.sum(1, keepdim=True),
                states.masked_fill(~mask[..., None], -torch.inf).amax(1),
            ]
        return self.head(self.dropout(self.hidden(self.dropout(torch.cat(pooled, 1))).tanh()))

    def mark_matches(self, words, ids, other_ids):
        unigrams = (ids[:, :, None] == other_ids[:, None, :]) & (ids > 0)[:, :, None]
        padded = nn.functional.pad(unigrams, (1, 1, 1, 1))
        matches = (unigrams, unigrams & padded[:, :-2, :-2], unigrams & padded[:, 2:, 2:])
        scale, shift = self.exact_match(torch.stack([match.any(2) for match in matches], 2).float()).chunk(2, 2)
        return words + words * scale + shift

    @classmethod
    def from_keras(cls, network):
        """Return a model with the weights of the Keras `esim_bilinear` `network`."""
        weights = {layer.name: layer.get_weights() for layer in network.layers}
        model = cls(weights["embedding"][0], units=len(weights["hidden"][1]), exact_match="exact_match" in weights)
        state = {"embedding.weight": weights["embedding"][0], "bilinear.weight": weights["alignment"][0]}
        if model.exact_match:
            state["exact_match.weight"] = np.concatenate(weights["exact_match"], axis=1).T
        for torch_name, keras_name in {"projection": "matching", "hidden": "hidden", "head": "head"}.items():
            state |= {f"{torch_name}.weight": weights[keras_name][0].T, f"{torch_name}.bias": weights[keras_name][1]}
        for name in ("encoder", "composition"):
            for suffix, (kernel, recurrent, bias) in {"l0": weights[name][:3], "l0_reverse": weights[name][3:]}.items():
                tensors = {"weight_ih": kernel.T, "weight_hh": recurrent.T, "bias_ih": bias, "bias_hh": 0 * bias}
                state |= {f"{name}.{key}_{suffix}": value for key, value in tensors.items()}
        model.load_state_dict({name: torch.tensor(value) for name, value in state.items()})
        return model


def run_lstm(lstm, words, lengths):
    if len(words) == 1:  # a single sentence has no padding, and runs faster unpacked
        return lstm(words)[0]
    packed = pack_padded_sequence(words, lengths, batch_first=True, enforce_sorted=False)
    return pad_packed_sequence(lstm(packed)[0], batch_first=True)[0]


def iterate_batches(vocabulary, pairs, batch_size, grouped, shuffled):
    """Yield (pair indices, premise ids, hypothesis ids) for each batch of the raw-text `pairs`."""
    sides = [[torch.tensor(vocabulary.encode(text)) for text in side] for side in zip(*pairs, strict=True)]
    rng = np.random.default_rng(0) if shuffled else None
    order = rng.permutation(len(pairs)) if shuffled else np.arange(len(pairs))
    if grouped:
        order = np.array(sorted(order, key=lambda index: (len(sides[0][index]), len(sides[1][index]))))
    groups = [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
    for group_index in rng.permutation(len(groups)) if shuffled else range(len(groups)):
        indices = groups[group_index]
        yield indices, *(pad_sequence([side[index] for index in indices], batch_first=True) for side in sides)


def predict(model, vocabulary, pairs, batch_size=32, grouped=False):
    model.eval()
    probabilities = np.empty((len(pairs), model.head.out_features), np.float32)
    with torch.inference_mode():
        for indices, premise, hypothesis in iterate_batches(vocabulary, pairs, batch_size, grouped, shuffled=False):
            probabilities[indices] = model(premise, hypothesis).softmax(1).numpy()
    return probabilities


def create_optimizer(model):
    return torch.optim.Adam([weight for weight in model.parameters() if weight.requires_grad], 4e-4, fused=True)


def train_step(model, optimizer, premise, hypothesis, gold):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(premise, hypothesis), gold).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 5)
    optimizer.step()


def fit(model, optimizer, vocabulary, pairs, gold, batch_size=32, grouped=False):
    model.train()
    for indices, premise, hypothesis in iterate_batches(vocabulary, pairs, batch_size, grouped, shuffled=True):
        train_step(model, optimizer, premise, hypothesis, torch.as_tensor(gold[indices], dtype=torch.long))
