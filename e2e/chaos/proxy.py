"""Stands between the workers and MinIO or the catalog. It slows the reading of input, and can drop answers to writes that were served."""

import contextlib
import socket
import socketserver
import threading
import time

from .lab import IP
from .servers import BUCKET

PORT, CATALOG_PORT = 9101, 9182
# So that faults find a backfill in the middle of an object.
INPUT_BYTES_PER_SECOND = 20_000


class StoreProxy(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 256

    def __init__(self, port: int, servers_port: int) -> None:
        super().__init__((IP, port), Exchange)
        self.servers_port, self.is_slow = servers_port, True
        self.drops_answers = threading.Event()
        self.dropped = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Exchange(socketserver.StreamRequestHandler):
    """One request for each connection."""

    server: StoreProxy

    def handle(self) -> None:
        with contextlib.suppress(OSError):
            self.relay()

    def relay(self) -> None:
        head = []
        while (line := self.rfile.readline()).strip():
            head.append(line)
        if not head:
            return
        length = next((int(line[15:]) for line in head if line.lower().startswith(b"content-length:")), 0)
        with socket.create_connection((IP, self.server.servers_port)) as store:
            store.sendall(b"".join([*head, b"Connection: close\r\n\r\n", self.rfile.read(length)]))
            answer = store.makefile("rb").read()
        if head[0].startswith((b"PUT", b"POST")) and self.server.drops_answers.is_set():
            self.server.dropped += 1
            return
        sent, step = 0, INPUT_BYTES_PER_SECOND // 2
        while self.server.is_slow and head[0].startswith(f"GET /{BUCKET}/in/".encode()) and sent + step < len(answer):
            self.wfile.write(answer[sent : sent + step])
            sent += step
            time.sleep(0.5)
        self.wfile.write(answer[sent:])
