"""A stand-in for the service that the observer watches: `python3 gateway.py [PORT]`."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ROUTES = {"/api/health": {"status": "ok"}, "/api/agents": {"planner": {"state": "idle"}}}


class Gateway(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200 if self.path in ROUTES else 404)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(ROUTES.get(self.path, {})).encode())


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 3300), Gateway) as server:
        print(f"listening on port {server.server_port}", flush=True)
        server.serve_forever()
