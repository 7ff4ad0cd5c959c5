"""A small schema registry that follows Confluent's published API, and can be taken down.

It has what confluent-kafka's serializers and the worker ask for, and checks no compatibility.
"""

import json
import re
import threading
from base64 import b64encode
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit
from uuid import UUID

_FIRST_GUID = 0x5EED << 112
_FORBIDDEN = 403, {"error_code": 403, "message": "Forbidden (missing required ACLs)"}


class SchemaRegistry:
    """Use it in a `with` block. `login` is (user, password), and `tls` a server's SSLContext.

    While `failure` is an HTTP status, that is its answer to everything, with `retry_after` as
    that header. With `readable`, a set of subjects, it has Redpanda's ACLs: it answers 403 for any
    other subject and its ids, and for an id that it does not have.
    """

    def __init__(self, login=None, tls=None):
        self.failure = self.retry_after = self.readable = None
        self.has_guids = True
        self.requests = []
        self.schemas = []
        self._subjects = {}
        self._login = login and f"Basic {b64encode(':'.join(login).encode()).decode()}"
        self._tls, self._port, self._server = tls, 0, None

    def __enter__(self):
        self.up()
        return self

    def __exit__(self, *_):
        self.down()

    @property
    def url(self):
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self._port}"

    def up(self):
        """Listen, on the same port as before."""
        self._server = server = ThreadingHTTPServer(("127.0.0.1", self._port), _Handler)
        server.registry, self._port = self, server.server_port
        if self._tls:
            server.socket = self._tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()

    def down(self):
        """Refuse connections. The schemas are kept."""
        if server := self._server:
            self._server = None
            server.shutdown()
            server.server_close()

    def add(self, subject, schema):
        """Register a request's body, and return its id."""
        if schema not in self.schemas:
            self.schemas.append(schema)
        id, versions = self.schemas.index(schema) + 1, self._subjects.setdefault(subject, [])
        if id not in versions:
            versions.append(id)
        return id

    def answer(self, target, login, body):
        """The status and the JSON."""
        self.requests.append(target)
        if status := self.failure or (self._login and login != self._login and 401):
            return status, {"error_code": status, "message": "No"}
        path = urlsplit(target).path
        if found := re.fullmatch(r"/schemas/ids/(\d+)", path):
            return self._schema(int(found[1]))
        if self.has_guids and (found := re.fullmatch(r"/schemas/guids/(.+)", path)):
            return self._schema(UUID(found[1]).int - _FIRST_GUID)
        if found := re.fullmatch(r"/subjects/([^/]+)(/versions)?(?:/(\d+|latest))?", path):
            subject = unquote(found[1])
            if self.readable is not None and subject not in self.readable:
                return _FORBIDDEN
            if body and found[2]:
                self.add(subject, body)
            return self._version(subject, body, found[3])
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def _schema(self, id):
        if self.readable is not None and all(
            id not in self._subjects[name] for name in self.readable
        ):
            return _FORBIDDEN
        if 0 < id <= len(self.schemas):
            return 200, self.schemas[id - 1]
        return 404, {"error_code": 40403, "message": "Schema not found"}

    def _version(self, subject, schema, number):
        for version, id in reversed(list(enumerate(self._subjects.get(subject, []), 1))):
            if schema == self.schemas[id - 1] or number in (str(version), "latest"):
                guid = str(UUID(int=_FIRST_GUID + id))
                found = {"subject": subject, "id": id, "guid": guid, "version": version}
                return 200, self.schemas[id - 1] | found
        return 404, {"error_code": 40402, "message": "Version not found"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, answer = self.server.registry.answer(
            self.path, self.headers.get("Authorization"), sent and json.loads(sent)
        )
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        if status >= 400 and (retry_after := self.server.registry.retry_after):
            self.send_header("Retry-After", retry_after)
        self.end_headers()
        with suppress(ConnectionError):  # The fault run kills workers as they ask.
            self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
