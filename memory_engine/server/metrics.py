"""Prometheus metrics, recorded and reported separately for each tenant."""

import hashlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from prometheus_client.utils import INF
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_METHODS = ("GET", "POST", "DELETE")
_TENANT_LABEL = "tenant"


class Metrics:
    """The request histogram of one application."""

    def __init__(self) -> None:
        self._request_seconds = Histogram(
            "memory_engine_request_seconds",
            "Time until the response starts.",
            [_TENANT_LABEL, "method", "route", "status"],
            buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, INF),
            registry=None,
        )

    def record_request(self, tenant: str, method: str, route: str, status: int, seconds: float) -> None:
        """Add one request to the histogram of `tenant`."""
        self._request_seconds.labels(_hash_tenant(tenant), method, route, status).observe(seconds)

    def render(self, tenant: str, unembedded_count: int) -> bytes:
        """Return the metrics of `tenant` in the Prometheus text format, summed over all worker processes."""
        source: Collector = self._request_seconds
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            source = MultiProcessCollector(None)  # type: ignore[no-untyped-call]
        registry = CollectorRegistry()
        registry.register(_TenantCollector(source, _hash_tenant(tenant), unembedded_count))
        return generate_latest(registry)


@dataclass(eq=False)
class _TenantCollector(Collector):
    """Reports one tenant's samples of `source` without the tenant label, and its embedding backlog."""

    source: Collector
    tenant_hash: str
    unembedded_count: int

    def collect(self) -> Iterator[Metric]:
        for metric in self.source.collect():
            filtered = Metric(metric.name, metric.documentation, metric.type)
            for sample in metric.samples:
                labels = dict(sample.labels)
                if labels.pop(_TENANT_LABEL, None) == self.tenant_hash:
                    filtered.add_sample(sample.name, labels, sample.value)
            yield filtered
        name, description = "memory_engine_unembedded_passages", "Passages that wait for the embedder."
        yield GaugeMetricFamily(name, description, self.unembedded_count)


def _hash_tenant(tenant: str) -> str:
    """Return the label value for `tenant`. Multiprocess mode writes label values to temporary files."""
    return hashlib.sha256(tenant.encode()).hexdigest()


class TimingMiddleware:
    """Records the time from the start of an authenticated request to the start of its response."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        async def send_and_record(message: Message) -> None:
            if message["type"] == "http.response.start" and (access := scope.get("access")):
                method = scope["method"] if scope["method"] in _METHODS else "other"
                route = getattr(scope.get("route"), "path", "other")
                self._metrics.record_request(
                    access.key.tenant, method, route, message["status"], time.perf_counter() - start
                )
            await send(message)

        await self._app(scope, receive, send_and_record)
