"""A proxy on 127.0.0.1 between Kafka's clients and a test's brokers, which can be made to fail."""

import re
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

from testkit.kafka import free_port

# Kafka's numbers for kinds of request.
PRODUCE, METADATA, FIND_COORDINATOR, SASL_HANDSHAKE = 0, 3, 10, 17
INIT_PRODUCER_ID, ADD_PARTITIONS, END_TRANSACTION = 22, 24, 26
TRANSACTIONAL = INIT_PRODUCER_ID, ADD_PARTITIONS, PRODUCE, END_TRANSACTION

_HOST = "127.0.0.1"


class Request:
    """A request on its way to a broker."""

    def __init__(self, frame, broker):
        self.frame, self._broker, self._address = frame, broker, broker.getpeername()
        self.kind = int.from_bytes(frame[4:6])

    @property
    def slot(self):
        """The slot whose transactional id it names, or None."""
        named = re.search(rb"\.slot-(\d+)", self.frame[:400])
        return named and int(named[1])

    def deliver(self):
        """Pass it on, and return the broker's answer."""
        self._broker.sendall(self.frame)
        return _read_frame(self._broker)

    def deliver_late(self):
        """Pass it on although its sender's connection is gone. Nobody gets the answer."""
        with suppress(OSError), socket.create_connection(self._address) as self._broker:
            self.deliver()


class Proxy:
    """Use it in a `with` block, and give clients its `brokers`. It carries only plain text.

    Replace `relay` to deal a fault. It is given each Request, on the connection's own thread, and
    returns the answer, or None to break the connection.
    """

    def __init__(self, brokers):
        self.relay = Request.deliver
        self._ports = {int(broker.split(":")[1]): free_port() for broker in brokers.split(",")}
        self.brokers = ",".join(f"{_HOST}:{port}" for port in self._ports.values())

    def __enter__(self):
        self._servers = [_Server(self, *ports) for ports in self._ports.items()]
        for server in self._servers:
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def mend(self):
        self.relay = Request.deliver

    def readdress(self, answer):
        """Put the proxy's addresses in place of the brokers', so that clients stay with it."""
        for real, own in self._ports.items():
            answer = answer.replace(*(_HOST.encode() + port.to_bytes(4) for port in (real, own)))
        return answer


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, proxy, broker_port, port):
        super().__init__((_HOST, port), _Connection)
        self.proxy, self.broker_port = proxy, broker_port


class _Connection(BaseRequestHandler):
    def handle(self):
        client, proxy, address = self.request, self.server.proxy, (_HOST, self.server.broker_port)
        with suppress(OSError), socket.create_connection(address) as broker:
            for side in client, broker:
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while True:
                request = Request(_read_frame(client), broker)
                if (answer := proxy.relay(request)) is None:
                    return
                has_addresses = request.kind in (METADATA, FIND_COORDINATOR)
                client.sendall(proxy.readdress(answer) if has_addresses else answer)


def _read_frame(connection):
    """One message, with the length that it starts with."""
    length = _read(connection, 4)
    return length + _read(connection, int.from_bytes(length))


def _read(connection, size):
    data = b""
    while len(data) < size:
        if not (more := connection.recv(size - len(data), socket.MSG_WAITALL)):
            raise ConnectionResetError
        data += more
    return data
