"""A proxy on loopback in front of the real OpenSearch, which notes and can answer requests."""

import json
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.servers import server_url


class Request(NamedTuple):
    method: str
    path: str
    port: int  # the client's, which tells one connection from another


@contextmanager
def proxy(instead=lambda request: None):
    """Its URL, and the requests so far. `instead` may give a status and JSON, or None for none."""
    target, requests = urlsplit(server_url("opensearch")).netloc, []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            request = Request(self.command, urlsplit(self.path).path, self.client_address[1])
            requests.append(request)
            if reply := instead(request):
                status, body = reply[0], b"" if reply[1] is None else json.dumps(reply[1]).encode()
            else:
                with closing(HTTPConnection(target, timeout=120)) as server:
                    server.request(
                        self.command, self.path, body, {"Content-Type": "application/json"}
                    )
                    response = server.getresponse()
                    status, body = response.status, response.read()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

        do_GET = do_POST = do_PUT = answer  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
