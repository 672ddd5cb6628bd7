"""One gRPC stream on a connection of its own, with HTTP/2's frames written by hand.

Thousands of grpcio channels would take more of the machine than the server that is being measured.
"""

import asyncio

from clusterd.access.channels import OPTIONS

_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _GO_AWAY, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
_ACK = _END_STREAM = 1
_END_HEADERS = 4
_WINDOW = (1 << 30).to_bytes(4)
_KEEPALIVE = dict(OPTIONS)["grpc.keepalive_time_ms"] / 1000


def _frame(kind, payload=b"", flags=0, stream=0):
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def framed(message):
    body = message.SerializeToString()
    return _frame(_DATA, b"\0" + len(body).to_bytes(4) + body, stream=1)


def _literal(text):
    """HPACK's string, whose length is an integer with a prefix of 7 bits."""
    size, rest = [min(len(text), 127)], len(text) - 127
    while rest >= 0:
        size.append(rest % 128 + 128 * (rest >= 128))
        rest = rest // 128 or -1
    return bytes(size) + text.encode()


def opening(path, token):
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":path": path,
        ":authority": "clusterd",
        "content-type": "application/grpc",
        "te": "trailers",
        "authorization": f"Bearer {token}",
    }
    literals = b"".join(b"\0" + _literal(k) + _literal(v) for k, v in headers.items())
    return (
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
        + _frame(_SETTINGS)
        + _frame(_HEADERS, literals, _END_HEADERS, stream=1)
        + b"".join(_frame(_WINDOW_UPDATE, _WINDOW, stream=stream) for stream in (0, 1))
    )


class Stream(asyncio.Protocol):
    """`first` makes the bytes to begin with. `hear` is given the stream and each message.

    Like a real client, it pings a server that has been quiet for a while.
    """

    def __init__(self, first, hear):
        self.closed = asyncio.Event()
        self._first, self._hear, self._unread, self._data = first, hear, b"", b""

    def connection_made(self, transport):
        self.transport = transport
        transport.write(self._first())
        self._loop = asyncio.get_running_loop()
        self._heard = self._loop.time()
        self._keep_alive()

    def _keep_alive(self):
        if (wait := self._heard + _KEEPALIVE - self._loop.time()) < 0.01:
            self.send(_frame(_PING, bytes(8)))
            wait = _KEEPALIVE
        self._ping = self._loop.call_later(wait, self._keep_alive)

    def connection_lost(self, _):
        self._ping.cancel()
        self.closed.set()

    def send(self, data):
        if not self.transport.is_closing():
            self.transport.write(data)

    def data_received(self, data):
        data, self._heard = self._unread + data, self._loop.time()
        while len(data) >= 9 and len(data) >= (end := 9 + int.from_bytes(data[:3])):
            self._take(data[3], data[4], data[9:end])
            data = data[end:]
        self._unread = data

    def _take(self, kind, flags, payload):
        if kind in (_SETTINGS, _PING) and not flags & _ACK:
            self.send(_frame(kind, payload if kind == _PING else b"", _ACK))
        elif kind == _DATA:
            data = self._data + payload
            while len(data) >= 5 and len(data) >= (end := 5 + int.from_bytes(data[1:5])):
                self._hear(self, data[5:end])
                data = data[end:]
            self._data = data
        elif kind in (_RESET, _GO_AWAY) or (kind == _HEADERS and flags & _END_STREAM):
            self.transport.close()
