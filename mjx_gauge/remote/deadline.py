"""A deadline for a whole HTTP response. A socket's own timeout restarts with every byte that it receives."""

import http.client
import io
import socket
import time
from typing import Any


def apply_deadline(sock: socket.socket, deadline: float) -> None:
    """Set the timeout of `sock` to the time left until `deadline` [s, `time.monotonic`], or raise TimeoutError."""
    if (remaining := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    sock.settimeout(remaining)


class DeadlineResponse(http.client.HTTPResponse):
    """Raises TimeoutError if the status line, headers and body have not all arrived by `deadline`."""

    def __init__(self, sock: socket.socket, *args: Any, deadline: float, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        self.fp = io.BufferedReader(_DeadlineReader(self.fp.detach(), sock, deadline))


class _DeadlineReader(io.RawIOBase):
    def __init__(self, stream: Any, sock: socket.socket, deadline: float) -> None:
        self._stream, self._socket, self._deadline = stream, sock, deadline

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        apply_deadline(self._socket, self._deadline)
        return self._stream.readinto(buffer)

    def close(self) -> None:
        self._stream.close()
        super().close()
