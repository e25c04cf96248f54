"""The bounded queue in front of the model, and the batching of concurrent predictions.

All model calls run on one thread. `warnings.catch_warnings` modifies global state, so with a second thread a request
could receive the warnings of another.
"""

import asyncio
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import TypeAlias, TypeVar

import numpy as np
from starlette.exceptions import HTTPException

from keras_nli.predictor import Predictor
from keras_nli.serving.metrics import Metrics
from keras_nli.utils.errors import DataWarning

# Requests are merged up to this pair count. A larger request is a batch by itself.
MAX_BATCH_SIZE = 256

Result = TypeVar("Result")
# The probabilities of one request, and the messages of its warnings.
Predictions: TypeAlias = tuple[np.ndarray, list[str]]


@dataclass(frozen=True)
class _PendingRequest:
    premises: list[str]
    hypotheses: list[str]
    future: asyncio.Future[Predictions]


class Scheduler:
    """Runs predictions and tasks on the model thread. Its methods must be called from the event loop."""

    def __init__(self, model: Predictor, max_queue_length: int, metrics: Metrics) -> None:
        self._model, self._max_queue_length, self._metrics = model, max_queue_length, metrics
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="model")
        self._pending_requests: deque[_PendingRequest] = deque()
        self._dispatcher: asyncio.Task[None] | None = None
        self._queue_length = 0
        metrics.queue_length.set_function(lambda: self._queue_length)

    async def predict(self, premises: list[str], hypotheses: list[str]) -> Predictions:
        """Predict the pairs in the next batch. A batch starts as soon as the model is idle, with no added delay."""
        with self._reserve_queue_slot():
            request = _PendingRequest(premises, hypotheses, asyncio.get_running_loop().create_future())
            self._pending_requests.append(request)
            if self._dispatcher is None or self._dispatcher.done():
                self._dispatcher = asyncio.create_task(self._dispatch_batches())
            return await request.future

    async def run_task(self, function: Callable[[], Result]) -> tuple[Result, list[str]]:
        """Call `function` on the model thread, and return its result and the messages of its warnings."""
        with self._reserve_queue_slot():
            return await asyncio.get_running_loop().run_in_executor(self._executor, _record_warnings, function)

    async def close(self) -> None:
        """Discard the queued requests, and wait for the running model call."""
        if self._dispatcher:
            self._dispatcher.cancel()
        # The event loop must keep running, to send the responses of canceled requests.
        await asyncio.to_thread(self._executor.shutdown, cancel_futures=True)

    @contextmanager
    def _reserve_queue_slot(self) -> Iterator[None]:
        if self._queue_length >= self._max_queue_length:
            message = f"The queue is full (--max-queue-length {self._max_queue_length}). Retry later."
            raise HTTPException(HTTPStatus.TOO_MANY_REQUESTS, message, {"Retry-After": "1"})
        self._queue_length += 1
        try:
            yield
        finally:
            self._queue_length -= 1

    async def _dispatch_batches(self) -> None:
        while self._pending_requests:
            batch = self._dequeue_batch()
            results = await asyncio.get_running_loop().run_in_executor(self._executor, self._predict_batch, batch)
            for request, result in zip(batch, results, strict=True):
                if request.future.cancelled():
                    continue
                if isinstance(result, Exception):
                    request.future.set_exception(result)
                else:
                    request.future.set_result(result)

    def _dequeue_batch(self) -> list[_PendingRequest]:
        batch = [self._pending_requests.popleft()]
        pair_count = len(batch[0].premises)
        while self._pending_requests and pair_count + len(self._pending_requests[0].premises) <= MAX_BATCH_SIZE:
            batch.append(self._pending_requests.popleft())
            pair_count += len(batch[-1].premises)
        self._metrics.batch_size.observe(pair_count)
        return batch

    def _predict_batch(self, batch: Sequence[_PendingRequest]) -> list[Predictions | Exception]:
        """Return a result per request. A failed batch is bisected, so that only the invalid requests fail."""
        try:
            return list(self._predict_requests(batch))
        except Exception as error:
            if len(batch) == 1:
                return [error]
        middle_index = len(batch) // 2
        return self._predict_batch(batch[:middle_index]) + self._predict_batch(batch[middle_index:])

    def _predict_requests(self, batch: Sequence[_PendingRequest]) -> Iterator[Predictions]:
        # Named columns, because `predict` infers the orientation of a short list of rows from its text.
        columns = {
            "premise": [text for request in batch for text in request.premises],
            "hypothesis": [text for request in batch for text in request.hypotheses],
        }
        # A warning about the batch does not identify its request, so the language is checked again per request.
        probabilities, _ = _record_warnings(partial(self._model.predict, columns, verbose=0))
        start = 0
        for request in batch:
            _, messages = _record_warnings(partial(self._model._check_language, request.premises, request.hypotheses))
            yield probabilities[start : start + len(request.premises)], messages
            start += len(request.premises)


def _record_warnings(function: Callable[[], Result]) -> tuple[Result, list[str]]:
    """Return the result of `function` and its distinct `DataWarning` messages. No warning is printed or retained."""
    with warnings.catch_warnings(record=True, action="always", category=DataWarning) as records:
        result = function()
    messages = (str(record.message) for record in records if issubclass(record.category, DataWarning))
    return result, list(dict.fromkeys(messages))
