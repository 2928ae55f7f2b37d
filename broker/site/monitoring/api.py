from collections.abc import Iterator

from django.http import HttpResponse
from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector
from rest_framework.request import Request

from broker.api.views import PartnerView
from broker.site.monitoring import request_metrics
from broker.site.monitoring.gauges import read_gauges
from broker.site.monitoring.job_gauges import (
    read_export_gauges,
    read_job_gauges,
    read_verification_gauges,
)

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class _BrokerCollector(Collector):
    def collect(self) -> Iterator[Metric]:
        yield from request_metrics.get_multiprocess_registry().collect()
        yield from read_gauges()
        yield from read_job_gauges()
        yield from read_verification_gauges()
        yield from read_export_gauges()


class MetricsView(PartnerView):
    scopes = {"GET": "metrics:read"}

    def get(self, request: Request) -> HttpResponse:
        return HttpResponse(generate_latest(_BrokerCollector()), content_type=CONTENT_TYPE)
