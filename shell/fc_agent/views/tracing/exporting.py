"""Posting a trace to a collector: OTLP over HTTP, set up by OpenTelemetry's own variables."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from urllib.parse import unquote

import httpx
import trio
from attrs import frozen
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service
from opentelemetry.proto.trace.v1 import trace_pb2 as otel

from fc_agent.base.errors import SettingsError
from fc_agent.providers.network import NETWORK_ERRORS, new_client
from fc_agent.views.tracing.otlp import key_values

_PREFIX = "OTEL_EXPORTER_OTLP_"
_BATCH_BYTES = 1_000_000


class ExportFailed(Exception):
    """The collector did not take every span."""


@frozen
class Collector:
    url: httpx.URL
    headers: dict[str, str]
    timeout_s: float
    resource: dict[str, str]

    @classmethod
    def find(cls, given: str, environ: Mapping[str, str]) -> "Collector":
        headers_from, timeout_from = (
            f"{_PREFIX}TRACES_{name}" if environ.get(f"{_PREFIX}TRACES_{name}") else _PREFIX + name
            for name in ("HEADERS", "TIMEOUT")
        )
        headers = {name.lower(): value for name, value in _pairs(environ, headers_from).items()}
        if not all(re.fullmatch(r"[!-9;-~]+:[ -~]*", f"{name}:{value}") for name, value in headers.items()):
            raise SettingsError(f"{headers_from} holds a character that a header cannot. Use printable ASCII.")
        timeout = environ.get(timeout_from, "").strip() or "10000"
        if not re.fullmatch(r"[0-9]{1,12}", timeout):
            raise SettingsError(f"{timeout_from} must be a whole number of milliseconds, such as 10000.")
        resource = {"service.name": "fc-agent"} | _pairs(environ, "OTEL_RESOURCE_ATTRIBUTES")
        resource["service.name"] = environ.get("OTEL_SERVICE_NAME") or resource["service.name"]
        return cls(_endpoint(given, environ), headers, int(timeout) / 1000 or float("inf"), resource)

    @property
    def address(self) -> str:
        """Without the parts of the URL that may hold a secret."""
        return str(self.url.copy_with(userinfo=b"", query=None))

    async def send(self, spans: list[otel.Span]) -> None:
        async with new_client(str(self.url)) as client:
            for batch in _batches(spans):
                request = service.ExportTraceServiceRequest()
                resource_spans = request.resource_spans.add()
                resource_spans.resource.attributes.extend(key_values(self.resource))
                resource_spans.scope_spans.add(spans=batch).scope.name = "fc-agent"
                await self._post(client, request.SerializeToString())

    async def _post(self, client: httpx.AsyncClient, body: bytes) -> None:
        headers = self.headers | {"content-type": "application/x-protobuf"}
        try:
            with trio.fail_after(self.timeout_s):
                response = await client.post(self.url, content=body, headers=headers)
        except trio.TooSlowError:
            raise ExportFailed(f"No answer in {self.timeout_s:g} s. Raise {_PREFIX}TIMEOUT, or try again.") from None
        except NETWORK_ERRORS as error:
            said = str(error).rstrip(".") or type(error).__name__
            raise ExportFailed(f"{said}. Check that a collector takes OTLP over HTTP there.") from None
        if not response.is_success:
            raise ExportFailed(f"It answered {response.status_code}. Check the URL and {_PREFIX}HEADERS.")
        with suppress(DecodeError):
            partial = service.ExportTraceServiceResponse.FromString(response.content).partial_success
            if partial.rejected_spans:
                raise ExportFailed(f"It rejected {partial.rejected_spans} of the spans: {partial.error_message}")


def _endpoint(given: str, environ: Mapping[str, str]) -> httpx.URL:
    exact, base = (environ.get(_PREFIX + name, "").strip() for name in ("TRACES_ENDPOINT", "ENDPOINT"))
    with suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(given or exact or base)
        if url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 65536:
            is_whole = url.path.rstrip("/").endswith("/v1/traces") if given else bool(exact)
            return url if is_whole else url.copy_with(path=url.path.rstrip("/") + "/v1/traces")
    raise SettingsError(f"--otlp needs a collector's URL, such as http://localhost:4318, or {_PREFIX}ENDPOINT.")


def _pairs(environ: Mapping[str, str], variable: str) -> dict[str, str]:
    pairs = [each.partition("=") for each in environ.get(variable, "").split(",") if each.strip()]
    if not all(name.strip() and sign for name, sign, _ in pairs):
        raise SettingsError(f"{variable} must be written as name=value,name=value.")  # Its value may be a secret.
    return {unquote(name).strip(): unquote(value).strip() for name, _, value in pairs}


def _batches(spans: list[otel.Span]) -> Iterator[list[otel.Span]]:
    batch: list[otel.Span] = []
    size = 0
    for span in spans:
        batch.append(span)
        if (size := size + span.ByteSize()) >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
