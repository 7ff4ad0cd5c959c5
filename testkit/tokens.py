"""An OAuth token server on 127.0.0.1, whose unsigned tokens Kafka's default validator accepts."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote_plus

SCOPE = "kafka"


def _encoded(part):
    return base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")


# Every token starts so, which lets a test look for any of them in a log.
TOKEN_START = _encoded({"alg": "none"})


class TokenServer(ThreadingHTTPServer):
    """Use it in a `with` block. `secret_of` gives a client's secret, and tokens last `seconds`.

    `issued` has the client of each token. While `answer` is a status and a body, all get that.
    `principal_of` gives a token's subject for a client, and a `scope` replaces the one asked for.
    """

    def __init__(self, secret_of, seconds=3600):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/token"
        self.secret_of, self.seconds = secret_of, seconds
        self.issued, self.answer = [], None
        self.principal_of, self.scope = str, None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def grant(self, authorization, form):
        login = base64.b64decode(authorization.removeprefix("Basic ")).decode()
        client, secret = map(unquote_plus, login.split(":"))
        if secret != self.secret_of(client) or form["grant_type"] != ["client_credentials"]:
            # As careless as a server can be.
            return 401, {"error": "invalid_client", "error_description": f"not\n{secret}"}
        now, [scope] = time.time(), form.get("scope", ["none"])
        claims = {"sub": self.principal_of(client), "scope": self.scope or scope}
        claims |= {"iat": now, "exp": now + self.seconds}
        self.issued.append(client)
        token = f"{TOKEN_START}.{_encoded(claims)}."
        return 200, {"access_token": token, "token_type": "Bearer", "expires_in": self.seconds}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        status, body = self.server.answer or self.server.grant(self.headers["Authorization"], form)
        self.send_response(status)
        self.send_header("Location", self.server.url)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
