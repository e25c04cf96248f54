"""The Prometheus metrics of one application. No label value is taken from a request."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_DURATION_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_BATCH_SIZE_BUCKETS = tuple(2**exponent for exponent in range(11))


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.request_count = Counter(
            "keras_nli_requests_total", "Completed HTTP requests.", ["endpoint", "status"], registry=registry
        )
        self.request_duration = Histogram(
            "keras_nli_request_duration_seconds",
            "Request latency, including the time in the queue.",
            ["endpoint"],
            buckets=_DURATION_BUCKETS,
            registry=registry,
        )
        self.batch_size = Histogram(
            "keras_nli_batch_size", "Pairs per batch of :predict.", buckets=_BATCH_SIZE_BUCKETS, registry=registry
        )
        self.queue_length = Gauge("keras_nli_queue_length", "Requests that are waiting or running.", registry=registry)
