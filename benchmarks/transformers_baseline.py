"""The sentence-transformers side of `transformers_speed.py`, which runs this file in another interpreter.

Usage: python benchmarks/transformers_baseline.py THREAD_COUNT

Each line of standard input is a JSON request: a method of `Baseline` and its arguments. Each line of standard output is
the JSON response: the result and its duration.
"""

import json
import os
import sys
import time
from importlib.metadata import version

import torch
from sentence_transformers import CrossEncoder, export_dynamic_quantized_onnx_model

INT8_FILE = "onnx/model_int8.onnx"


class Baseline:
    def __init__(self, thread_count):
        self.thread_count = thread_count
        torch.set_num_threads(thread_count)

    def get_versions(self, packages):
        return ", ".join(f"{package} {version(package)}" for package in packages)

    def load_float32(self, checkpoint):
        # A checkpoint that is stored in float16 would otherwise run in float16, which is much slower on a CPU.
        self.model = CrossEncoder(checkpoint, device="cpu", model_kwargs={"dtype": torch.float32})

    def load_int8(self, checkpoint, directory, preset):
        import onnxruntime

        model = CrossEncoder(checkpoint, device="cpu", backend="onnx", model_kwargs={"export": True})
        model.save_pretrained(directory)
        export_dynamic_quantized_onnx_model(model, preset, directory, file_suffix="int8")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.thread_count
        arguments = {"file_name": INT8_FILE, "provider": "CPUExecutionProvider", "session_options": options}
        self.model = CrossEncoder(directory, device="cpu", backend="onnx", model_kwargs=arguments)

    def sort_by_length(self, pairs):
        """Return the indices of `pairs` by token count. Older versions of `predict` sort by character count."""
        lengths = [len(ids) for ids in self.model.tokenizer([tuple(pair[:2]) for pair in pairs])["input_ids"]]
        return sorted(range(len(pairs)), key=lengths.__getitem__)

    def predict(self, pairs, batch_size):
        """Return each label's probabilities."""
        order, probabilities = self.sort_by_length(pairs), torch.empty(len(pairs), self.model.num_labels)
        for start in range(0, len(order), batch_size):
            indices = order[start : start + batch_size]
            batch = [tuple(pairs[index]) for index in indices]
            probabilities[indices] = self.model.predict(
                batch, batch_size=batch_size, apply_softmax=True, convert_to_tensor=True
            )
        return {label.lower(): probabilities[:, index].tolist() for index, label in self.model.config.id2label.items()}

    def prepare_training(self, learning_rate, warmup_batch):
        """Train all parameters with Adam. As in keras_nli, the token embeddings get sparse updates."""
        network = self.model.transformers_model
        embedding = network.get_input_embeddings()
        embedding.sparse = True
        self.dense_parameters = [parameter for parameter in network.parameters() if parameter is not embedding.weight]
        self.optimizers = [
            torch.optim.Adam(self.dense_parameters, learning_rate, fused=True),
            torch.optim.SparseAdam([embedding.weight], learning_rate),
        ]
        self.fit([warmup_batch])

    def fit(self, batches):
        """Apply one update for each batch of (premise, hypothesis, label)."""
        network = self.model.transformers_model.train()
        label_ids = {label.lower(): index for index, label in network.config.id2label.items()}
        for batch in batches:
            premises, hypotheses, labels = map(list, zip(*batch, strict=True))
            inputs = self.model.tokenizer(premises, hypotheses, padding=True, return_tensors="pt")
            network(**inputs, labels=torch.tensor([label_ids[label] for label in labels])).loss.backward()
            torch.nn.utils.clip_grad_norm_(self.dense_parameters, 1.0)
            for optimizer in self.optimizers:
                optimizer.step()
                optimizer.zero_grad()


def main():
    # Libraries print to standard output, so it is redirected, and the responses use a duplicate.
    responses, baseline = os.fdopen(os.dup(1), "w"), Baseline(int(sys.argv[1]))
    os.dup2(2, 1)
    for line in sys.stdin:
        method, arguments = json.loads(line)
        start_times = time.perf_counter(), time.process_time()
        result = getattr(baseline, method)(*arguments)
        seconds = {"wall": time.perf_counter() - start_times[0], "cpu": time.process_time() - start_times[1]}
        print(json.dumps([result, seconds]), file=responses, flush=True)


if __name__ == "__main__":
    main()
