"""Flan-T5-base as a hypothesis generator: teacher-forced loss for fine-tuning, and batched sampling."""

import math
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch.nn import functional

HEAD_COUNT, HEAD_DIM, LAYER_COUNT, EOS_ID = 12, 64, 12, 1


def get_position_buckets(length: int, bidirectional: bool) -> torch.Tensor:
    """Return T5's bucket index for each (query, key) position: 32 buckets, logarithmic up to distance 128."""
    distances = torch.arange(length)[None, :] - torch.arange(length)[:, None]
    bucket_count = 16 if bidirectional else 32
    offsets = (distances > 0) * bucket_count if bidirectional else 0
    distances = distances.abs() if bidirectional else (-distances).clamp(min=0)
    exact_count = bucket_count // 2
    scaled = (distances.clamp(min=1) / exact_count).log() / math.log(128 / exact_count) * exact_count
    logarithmic = (exact_count + scaled.long()).clamp(max=bucket_count - 1)
    return offsets + torch.where(distances < exact_count, distances, logarithmic)


def split_heads(states: torch.Tensor) -> torch.Tensor:
    return states.unflatten(-1, (HEAD_COUNT, HEAD_DIM)).transpose(1, 2)


def compute_attention(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    context = functional.scaled_dot_product_attention(split_heads(query), key, value, bias.to(query.dtype), scale=1.0)
    return context.transpose(1, 2).flatten(2)


class Generator:
    def __init__(self, directory: Path, device: str) -> None:
        weights = load_file(directory / "model.safetensors")
        self.weights = {name.removesuffix(".weight"): value.to(device).float() for name, value in weights.items()}
        self.device, self.dtype = device, torch.bfloat16 if device == "cuda" else torch.float32
        self.buckets = {
            stack: get_position_buckets(256, stack == "encoder").to(device) for stack in ("encoder", "decoder")
        }

    def _apply_linear(self, states: torch.Tensor, name: str) -> torch.Tensor:
        return functional.linear(states, self.weights[name].to(self.dtype))

    def _apply_norm(self, states: torch.Tensor, name: str) -> torch.Tensor:
        return functional.rms_norm(states, states.shape[-1:], self.weights[name], 1e-6).to(self.dtype)

    def _get_position_bias(self, stack: str, length: int) -> torch.Tensor:
        table = self.weights[f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"]
        return functional.embedding(self.buckets[stack][:length, :length], table).permute(2, 0, 1)[None].contiguous()

    def _apply_feed_forward(self, states: torch.Tensor, prefix: str) -> torch.Tensor:
        hidden = self._apply_norm(states, f"{prefix}.layer_norm")
        gate = functional.gelu(self._apply_linear(hidden, f"{prefix}.DenseReluDense.wi_0"), approximate="tanh")
        hidden = gate * self._apply_linear(hidden, f"{prefix}.DenseReluDense.wi_1")
        return states + self._apply_linear(hidden, f"{prefix}.DenseReluDense.wo")

    def encode(self, premise_ids: torch.Tensor) -> tuple[list[list[torch.Tensor]], torch.Tensor]:
        """Return each decoder layer's cross-attention keys and values, and the padding bias."""
        padding_bias = ((premise_ids == 0) * -1e4).to(self.dtype)[:, None, None, :]
        bias = self._get_position_bias("encoder", premise_ids.shape[1]).to(self.dtype) + padding_bias
        states = functional.embedding(premise_ids, self.weights["shared"])
        for index in range(LAYER_COUNT):
            prefix = f"encoder.block.{index}.layer"
            hidden = self._apply_norm(states, f"{prefix}.0.layer_norm")
            query, key, value = (self._apply_linear(hidden, f"{prefix}.0.SelfAttention.{name}") for name in "qkv")
            context = compute_attention(query, split_heads(key), split_heads(value), bias)
            states = states + self._apply_linear(context, f"{prefix}.0.SelfAttention.o")
            states = self._apply_feed_forward(states, f"{prefix}.1")
        states = self._apply_norm(states, "encoder.final_layer_norm")
        memory = [
            [
                split_heads(self._apply_linear(states, f"decoder.block.{index}.layer.1.EncDecAttention.{name}"))
                for name in "kv"
            ]
            for index in range(LAYER_COUNT)
        ]
        return memory, padding_bias

    def decode(
        self, token_ids: torch.Tensor, encoded: tuple, cache: torch.Tensor | None = None, step: int = 0
    ) -> torch.Tensor:
        """Return the final hidden states. With `cache`, `token_ids` is step `step` of several samples per premise."""
        memory, padding_bias = encoded
        end = step + token_ids.shape[1]
        causal_bias = torch.full((end, end), -1e4, device=self.device).triu(1)
        bias = (self._get_position_bias("decoder", end) + causal_bias)[:, :, step:].to(self.dtype)
        states = functional.embedding(token_ids, self.weights["shared"])
        for index in range(LAYER_COUNT):
            prefix = f"decoder.block.{index}.layer"
            hidden = self._apply_norm(states, f"{prefix}.0.layer_norm")
            query, key, value = (self._apply_linear(hidden, f"{prefix}.0.SelfAttention.{name}") for name in "qkv")
            key, value = split_heads(key), split_heads(value)
            if cache is not None:
                cache[index, 0, :, :, step:end], cache[index, 1, :, :, step:end] = key, value
                key, value = cache[index, :, :, :, :end]
            context = compute_attention(query, key, value, bias)
            states = states + self._apply_linear(context, f"{prefix}.0.SelfAttention.o")
            hidden = self._apply_norm(states, f"{prefix}.1.layer_norm")
            query = self._apply_linear(hidden, f"{prefix}.1.EncDecAttention.q")
            query_by_premise = query.view(len(padding_bias), -1, query.shape[-1])
            context = compute_attention(query_by_premise, *memory[index], padding_bias)
            states = states + self._apply_linear(context.reshape(query.shape), f"{prefix}.1.EncDecAttention.o")
            states = self._apply_feed_forward(states, f"{prefix}.2")
        return self._apply_norm(states, "decoder.final_layer_norm")

    def compute_loss(self, premise_ids: torch.Tensor, target_ids: torch.Tensor, prefix_length: int) -> torch.Tensor:
        """Return the cross-entropy of `target_ids` after their first `prefix_length` tokens (start, style, label)."""
        hidden = self.decode(target_ids[:, :-1], self.encode(premise_ids))[:, prefix_length - 1 :]
        logits = self._apply_linear(hidden, "lm_head").flatten(0, 1).float()
        return functional.cross_entropy(logits, target_ids[:, prefix_length:].flatten(), ignore_index=0)

    @torch.inference_mode()
    def sample(self, premise_ids: torch.Tensor, prefix_ids: torch.Tensor, max_length: int = 40) -> torch.Tensor:
        """Sample a hypothesis for each row of `prefix_ids`, which has the same number of rows for every premise."""
        encoded, (row_count, prefix_length) = self.encode(premise_ids), prefix_ids.shape
        cache_shape = (LAYER_COUNT, 2, row_count, HEAD_COUNT, max_length, HEAD_DIM)
        cache = torch.empty(cache_shape, device=self.device, dtype=self.dtype)
        token_ids = functional.pad(prefix_ids, (0, max_length - prefix_length))
        is_finished = torch.zeros(row_count, dtype=torch.bool, device=self.device)
        for step in range(max_length - 1):
            hidden = self.decode(token_ids[:, step : step + 1], encoded, cache, step)
            if step + 1 < prefix_length:
                continue
            logits = self._apply_linear(hidden[:, 0], "lm_head")
            # Min-p sampling at temperature 0.95, by the exponential-race form of the Gumbel trick.
            weights = logits.sub_(logits.amax(1, keepdim=True)).div_(0.95).exp_()
            functional.threshold_(weights, 0.01, 0.0)
            next_ids = weights.div_(torch.empty_like(weights).exponential_().clamp_(min=1e-6)).argmax(1)
            token_ids[:, step + 1] = next_ids.masked_fill(is_finished, 0)
            is_finished |= next_ids == EOS_ID
            if step > 10 and step % 2 == 0 and is_finished.float().mean() > 0.96:
                break
        return token_ids[:, prefix_length:] * is_finished[:, None]
