"""Compare the throughput of `keras-nli serve`, for concurrent single-pair requests, with that of `model.predict`.

Usage: python benchmarks/serving.py [MODEL] [--data D] [--pairs N] [--clients N] [--seconds S] [--rounds N] [--write]

The clients use keep-alive connections on loopback, and share the machine's CPUs with the server. Each sends its next
request when it has a response. The target is a ratio of at least 0.5, with no failed request.
"""

import asyncio
import itertools
import json
import os
import random
import re
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import reporting

from keras_nli.cli import loading
from keras_nli.serving.config import TOKEN_VARIABLE

HOST = "127.0.0.1"


@contextmanager
def start_server(model_name):
    """Yield the port of a `keras-nli serve` subprocess."""
    command = [sys.executable, "-m", "keras_nli", "serve", model_name, "--host", HOST, "--port", "0"]
    environment = {name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            for line in process.stderr:
                if match := re.search(r"Serving http://.+:(\d+)/", line):
                    break
                sys.stderr.write(line)
            else:
                sys.exit("The server exited before it opened its port.")
            # A full pipe would block the server.
            threading.Thread(target=sys.stderr.writelines, args=[process.stderr], daemon=True).start()
            yield int(match[1])
        finally:
            process.terminate()
            process.wait()


def encode_request(premise, hypothesis):
    body = json.dumps({"instances": [{"premise": premise, "hypothesis": hypothesis}]})
    return f"POST /v1/models/nli:predict HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


async def run_clients(port, requests, client_count, seconds):
    """Return successful requests per second, and the number of failed requests.

    The clients use asyncio streams, because an HTTP library would use about as much CPU time as the server.
    """
    status_counts, request_iterator = Counter(), itertools.cycle(requests)
    start_time = time.perf_counter()

    async def run_client():
        reader, writer = await asyncio.open_connection(HOST, port)
        while time.perf_counter() - start_time < seconds:
            writer.write(next(request_iterator))
            headers = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", headers, re.IGNORECASE)[1]))
            status_counts[int(headers.split()[1])] += 1
        writer.close()
        await writer.wait_closed()

    await asyncio.gather(*(run_client() for _ in range(client_count)))
    return status_counts[200] / (time.perf_counter() - start_time), status_counts.total() - status_counts[200]


def main():
    parser = reporting.create_parser(__doc__)
    parser.add_argument("model", nargs="?", default="esim_bilinear", help="a zoo name, a .keras or an .onnx file")
    parser.add_argument("--data", default="sample", help="a corpus name, a file or a corpus directory")
    parser.add_argument("--pairs", type=int, default=4096, help="the number of pairs in the call of `predict`")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=10, help="the duration of each round's requests")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    title, table = loading.load_evaluation_pairs(arguments.data, None, {})
    rows = random.Random(0).choices(list(zip(table.premise, table.hypothesis, strict=True)), k=arguments.pairs)
    # The prefix makes each sentence distinct, because `predict` encodes a repeated sentence only once.
    pairs = [(f"{index} {premise}", f"{index} {hypothesis}") for index, (premise, hypothesis) in enumerate(rows)]
    requests = list(itertools.starmap(encode_request, pairs))
    predict_pairs = partial(loading.load_predictor(arguments.model).predict, pairs, verbose=0)
    predict_pairs()

    batch_throughputs, server_results = [], []
    with start_server(arguments.model) as port:
        asyncio.run(run_clients(port, requests, arguments.clients, arguments.seconds / 5))  # warm-up
        for _ in range(arguments.rounds):  # interleaved, so that a change in machine load affects both
            batch_throughputs.append(len(pairs) / reporting.measure_seconds(predict_pairs))
            server_results.append(asyncio.run(run_clients(port, requests, arguments.clients, arguments.seconds)))
    server_throughputs, error_counts = zip(*server_results, strict=True)
    batch_throughput, server_throughput = map(statistics.median, (batch_throughputs, server_throughputs))
    row = {
        "batch_throughput": batch_throughput,
        "server_throughput": server_throughput,
        "ratio": server_throughput / batch_throughput,
        "error_count": sum(error_counts),
    }
    reporting.report_results(
        "serving",
        {Path(arguments.model).name: row},
        command="python benchmarks/serving.py",
        write=arguments.write,
        conditions=f"{arguments.clients} clients; {len(pairs):,} pairs of {title}, no sentence repeated",
        packages=("fastapi", "uvicorn"),
    )


if __name__ == "__main__":
    main()
