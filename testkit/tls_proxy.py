"""An HTTPS proxy on 127.0.0.1, set up as docs/http.md asks of one in front of the server."""

import ssl
import subprocess
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from testkit.waiting import PATIENCE

_MAKE_CERTIFICATE = (
    "openssl req -x509 -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "
    "-subj /CN=127.0.0.1 -keyout proxy.key -out proxy.pem"
)


@contextmanager
def tls_proxy(port, folder):
    """Yields its URL. It passes only the console's paths to the server on `port` of 127.0.0.1."""

    class Forwarder(BaseHTTPRequestHandler):
        def forward(self):
            path = self.path.partition("?")[0]
            if path != "/" and not path.startswith("/console/"):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            # Like nginx by default, it does not pass on the browser's Host.
            headers = {**self.headers, "Host": f"127.0.0.1:{port}", "X-Forwarded-Proto": "https"}
            with closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as server:
                server.request(self.command, self.path, body, headers)
                answer = server.getresponse()
                self.send_response_only(answer.status)
                for header in answer.getheaders():
                    self.send_header(*header)
                self.end_headers()
                return self.wfile.write(answer.read())

        do_GET = do_POST = forward

    subprocess.run(_MAKE_CERTIFICATE.split(), cwd=folder, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "proxy.pem", folder / "proxy.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Forwarder) as proxy:
        proxy.socket = tls.wrap_socket(
            proxy.socket, server_side=True, do_handshake_on_connect=False
        )
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"https://127.0.0.1:{proxy.server_port}"
        finally:
            proxy.shutdown()
