import signal
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
import trustme
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.api.server import run_command
from tests.programs import BASICS

TRACE, PARENT = "ab" * 16, "cd" * 8


def test_tls_asks_for_a_clients_certificate_and_renews_its_own(start_server, tmp_path):
    old, new, clients = trustme.CA(), trustme.CA(), trustme.CA()
    certificate, key, authorities = (tmp_path / name for name in ("cert", "key", "clients"))
    clients.cert_pem.write_to_path(authorities)

    def install(authority):
        issued = authority.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(certificate)
        issued.private_key_pem.write_to_path(key)

    def ask(authority, is_known=True):
        authority.configure_trust(context := ssl.create_default_context())
        if is_known:
            clients.issue_cert("client").configure_cert(context)
        with httpx.Client(verify=context, headers={"origin": server.url}) as client:
            body = BASICS + "#" * 3_000_000
            return client.put(f"{server.url}/v1/modules/m", content=body).is_success

    install(old)
    flags = ["--tls-cert", certificate, "--tls-key", key, "--tls-client-ca", authorities]
    server = start_server(*flags)
    assert server.url.startswith("https://") and ask(old)
    with pytest.raises(httpx.TransportError):
        ask(old, is_known=False)
    install(new)
    assert server.reload("certificate read again")["level"] == "info" and ask(new)
    old.issue_cert("other").private_key_pem.write_to_path(key)
    assert "belong together" in server.reload()["reason"] and ask(new)
    assert '"exception"' not in server.log
    refused = run_command("serve", "--data-dir", tmp_path / "unused", *flags)
    assert refused.returncode == 1 and "belong together" in refused.stderr


def test_spans_go_under_the_callers_traceparent(start_server):
    spans = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                spans.extend(span for scope in resource.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}"}
        server = start_server(env=env, forks=False)
        traced = {"traceparent": f"00-{TRACE}-{PARENT}-01"}
        server.register("m", BASICS, batch="scale")
        server.run("m", "scale", [1.0], headers=traced)
        server.future(server.submit("m", "refuse", 1, headers=traced))
        server.run("m", "add", 1, 2)
        server.run("m", "add", 1, 2, headers={"traceparent": f"00-{TRACE}-{PARENT}-00"})
        server.stop(signal.SIGTERM)
        collector.shutdown()
    theirs, own = spans[:5], spans[5:]
    assert [span.name for span in theirs] == ["queue", "batch", "run", "queue", "run"]
    assert {(span.trace_id.hex(), span.parent_span_id.hex()) for span in theirs} == {
        (TRACE, PARENT)
    }
    assert [span.status.message for span in theirs] == [""] * 4 + ["execution_error"]
    assert theirs[0].end_time_unix_nano == theirs[2].start_time_unix_nano
    assert [span.name for span in own] == ["queue", "run", "call"]
    assert {span.parent_span_id for span in own[:2]} == {own[2].span_id}
