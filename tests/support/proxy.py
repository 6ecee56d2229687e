"""A bad link on loopback: a TCP proxy that throttles, cuts and counts."""

import socket
import threading
import time
from contextlib import suppress

BUFFER = 4096


class Proxy:
    """Forwards `.port` to `target_port`. `rate` is bytes a second each way, shared by all connections.

    `bytes_up` went towards the target and `bytes_down` came from it. `rate` may change at any time.
    A throttled proxy keeps its buffers small, so a cut loses little that it had accepted.
    """

    def __init__(self, target_port, rate=None):
        self.target_port, self.rate = target_port, rate
        self.bytes_up = self.bytes_down = self.connections = 0
        self._lock = threading.Lock()
        self._free_at = {"bytes_up": 0.0, "bytes_down": 0.0}
        self._open = set()
        self._listener = self._socket()
        self._listener.bind(("127.0.0.1", 0))
        self._listener.listen(socket.SOMAXCONN)
        self.port = self._listener.getsockname()[1]
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def cut(self):
        """Break every connection. New ones are still accepted."""
        with self._lock:
            _shut(*self._open)

    def close(self):
        _shut(self._listener)
        self._acceptor.join()
        self._listener.close()
        self.cut()

    def _socket(self):
        new = socket.socket()
        new.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self.rate:
            # With loopback's 64 KiB segments, a small window would reopen only on the sender's slow probes.
            new.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
            new.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER)
            new.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER)
        return new

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=(self._listener.accept()[0],), daemon=True).start()

    def _relay(self, client):
        with client, self._socket() as target:
            if target.connect_ex(("127.0.0.1", self.target_port)):
                return
            with self._lock:
                self._open |= {client, target}
                self.connections += 1
            down = threading.Thread(target=self._pump, args=(target, client, "bytes_down"), daemon=True)
            down.start()
            self._pump(client, target, "bytes_up")
            down.join()
            with self._lock:
                self._open -= {client, target}

    def _pump(self, source, sink, counter):
        with suppress(OSError):
            while data := source.recv(max(64, int(self.rate) // 50) if self.rate else 65536):
                if rate := self.rate:
                    with self._lock:
                        # The 10 ms give back what the last sleep overshot.
                        start = max(self._free_at[counter], time.monotonic() - 0.01)
                        due = self._free_at[counter] = start + len(data) / rate
                    time.sleep(max(0, due - time.monotonic()))
                sink.sendall(data)
                with self._lock:
                    setattr(self, counter, getattr(self, counter) + len(data))
        _shut(source, sink)


def _shut(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
