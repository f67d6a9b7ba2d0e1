"""Real servers on loopback for alerts to be sent to."""

import asyncio
import email
import email.policy
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.smtp import SMTP

from tests.support.waiting import eventually

SECRET = "s3cr3t-t0ken"


def channel(url=None, **keys):
    """The worker.toml table of a channel."""
    keys = {"url": url, **keys} if url else keys
    return "[[alerts.channels]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


class Hook:
    """A webhook. It keeps what it answers with 200, and answers nothing while `gate` is clear."""

    def __init__(self):
        self.messages, self.calls, self.status, self.gate = [], 0, 200, threading.Event()
        self.gate.set()
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                message, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), hook.status
                hook.calls += 1
                hook.gate.wait()
                hook.messages += [message] if status == 200 else []
                with suppress(OSError):
                    self.send_response(status)
                    self.send_header("Content-Length", "0")
                    self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"json://user:{SECRET}@127.0.0.1:{self._server.server_port}/{SECRET}?rto=120"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def titles(self):
        return [message["title"].removeprefix("project: ") for message in self.messages]

    def wait_for(self, count):
        eventually(lambda: len(self.messages) >= count, what=f"message {count}")
        return self.messages[count - 1]

    def close(self):
        self.gate.set()
        self._server.shutdown()
        self._server.server_close()


class MailServer:
    def __init__(self):
        self.mails, self.answer = [], "250 OK"
        self._loop = loop = asyncio.new_event_loop()
        self._server = loop.run_until_complete(
            loop.create_server(lambda: SMTP(self, hostname="localhost", loop=loop), "127.0.0.1", 0)
        )
        port = self._server.sockets[0].getsockname()[1]
        self.url = f"mailto://127.0.0.1:{port}?from=worker@example.org&to=ops@example.org"
        self._thread = threading.Thread(target=loop.run_forever, daemon=True)
        self._thread.start()

    async def handle_DATA(self, _server, _session, envelope):
        if self.answer.startswith("250"):
            self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return self.answer

    def close(self):
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._server.close()
        self._loop.run_until_complete(asyncio.sleep(0.01))
        self._loop.close()
