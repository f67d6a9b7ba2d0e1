"""An MCP server that gives recorded replies, with the habits of Agent Studio's own.

It needs only the standard library, so it starts quickly. As a program it serves stdio: `replay.py SCENARIO.json`.
"""

import json
import os
import re
import select
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

KEY = "k3y-0f-7he-5erver-Zq81"
HANG = "hang"


def text_result(text, is_error=False):
    return {"content": [{"type": "text", "text": text}]} | ({"isError": True} if is_error else {})


def structured(content, shown=None):
    return text_result(json.dumps(content if shown is None else shown, indent=2, ensure_ascii=False)) | {
        "structuredContent": content
    }


def like(pattern, name):
    """SQL's `name ILIKE '%pattern%'`."""
    wildcards = {"%": ".*", "_": "."}
    pieces = (wildcards.get(piece) or re.escape(piece[-1]) for piece in re.findall(r"\\.|.", pattern, re.DOTALL))
    return re.search("".join(pieces), name, re.IGNORECASE | re.DOTALL)


class Studio:
    """A scenario has `flows` and `models` (whole replies), `agents`, and `nodes` and `bases` by agent id."""

    def __init__(self, scenario):
        self.scenario = scenario
        self.calls = []
        self.fault = lambda tool, arguments: None  # may give a result to send instead, or HANG

    def answer(self, message):
        """The response to a JSON-RPC message: None for a notification, or HANG."""
        if "id" not in message:
            return None
        params = message.get("params", {})
        if message["method"] == "initialize":
            info = {"name": "agent-studio-mcp-server", "version": "1.0.0"}
            result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": info}
        elif message["method"] == "tools/call":
            tool, arguments = params["name"], params.get("arguments")
            self.calls.append((tool, arguments))
            result = self.fault(tool, arguments) or self.call(tool, arguments)
        else:
            return {"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32601, "message": "Method not found"}}
        return HANG if result == HANG else {"jsonrpc": "2.0", "id": message["id"], "result": result}

    def call(self, tool, arguments):
        if not tool.startswith("as_") or not hasattr(self, tool):
            return text_result(f"MCP error -32602: Tool {tool} not found", is_error=True)
        limit = (arguments or {}).get("limit", 50)
        if arguments is None or None in arguments.values() or limit not in range(1, 201):
            return text_result(f"MCP error -32602: Input validation error: Invalid arguments for tool {tool}", True)
        if "error" in self.scenario:
            return text_result(self.scenario["error"], is_error=True)
        return getattr(self, tool)(**arguments)

    def as_find_broken_flows(self):
        return structured(self.scenario["flows"])

    def as_diagnose_models(self):
        return structured(self.scenario["models"])

    def as_list_agents(self, limit=50, search="", offset=None):
        agents = [agent for agent in self.scenario["agents"] if like(search, agent["name"])][:limit]
        return structured({"agents": agents, "count": len(agents)}, agents)

    def _selected(self, agent_id, agent_name):
        """By name, the oldest match comes first, as a table without an order gives it."""
        agents = sorted(self.scenario["agents"], key=lambda agent: agent.get("createdAt", ""))
        return [
            each for each in agents if (like(agent_name, each["name"]) if agent_id is None else each["id"] == agent_id)
        ]

    def as_inspect_flow(self, agent_id=None, agent_name=None, node_type=None):
        if not (agent_id or agent_name):
            return text_result("Error: provide agent_name or agent_id.")
        for agent in self._selected(agent_id, agent_name):
            if agent["hasFlow"]:
                nodes = self.scenario["nodes"].get(agent["id"], [])
                nodes = [node for node in nodes if node_type in (None, node["type"])]
                return structured({"agentName": agent["name"], "nodeCount": len(nodes), "nodes": nodes})
        return text_result(f"Agent or flow not found: {agent_name or agent_id}")

    def as_list_knowledge_bases(self, agent_id=None, agent_name=None):
        if not (agent_id or agent_name):
            return text_result("Error: provide agent_name or agent_id.")
        selected = reversed(self._selected(agent_id or None, agent_name))
        bases = [base for agent in selected for base in self.scenario["bases"].get(agent["id"], [])]
        return structured({"bases": bases, "count": len(bases)}, bases)


class HttpServer(ThreadingHTTPServer):
    def __init__(self, studio):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.studio = studio
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        self.busy = threading.Lock()
        self.overlaps = 0
        self.refusals = 0  # so many requests get a 500, as if another client were being served
        self.raw_reply = None  # (content type, body) to send in place of any answer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.partition("?")[0] != "/mcp":
            return self.do_GET()
        if self.headers["Authorization"] != f"Bearer {KEY}":
            return self._send(401, {"error": "Unauthorized: invalid or missing MCP_API_KEY"})
        if not all(kind in self.headers["Accept"] for kind in ("application/json", "text/event-stream")):
            return self._send(406, {"jsonrpc": "2.0", "error": {"code": -32000, "message": "Not Acceptable"}})
        if server.raw_reply:
            return self._send_bytes(200, *server.raw_reply)
        if server.refusals or not server.busy.acquire(blocking=False):
            server.overlaps += not server.refusals
            server.refusals = max(0, server.refusals - 1)
            return self._send(500, {"error": "Internal server error"})
        try:
            time.sleep(0.002)  # a query takes a moment, in which another call would overlap
            if (response := server.studio.answer(message)) == HANG:
                select.select([self.connection], [], [], 120)  # busy until the client hangs up
                return None
        finally:
            server.busy.release()
        return self._send(200, response) if response else self._send_bytes(202, "text/plain", b"")

    def do_GET(self):
        self._send(404, {"error": "Not found. MCP endpoint is POST /mcp"})

    do_DELETE = do_GET

    def _send(self, status, document):
        self._send_bytes(status, "application/json", json.dumps(document).encode())

    def _send_bytes(self, status, content_type, body):
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serve_http(studio):
    with HttpServer(studio) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def serve_stdio(scenario):
    """A scenario may add `chatter`, variables to print on both streams; `exit_on`, a tool that ends the server; and
    `gather`, a number of calls that must all have come before the first is answered."""
    if os.environ.get("TRANSPORT") != "stdio":
        sys.exit("would listen on a port")
    for name in scenario.get("chatter", []):
        print(f"using {os.environ[name]}", flush=True)
        print(f"using {os.environ[name]}\n" * 5000, file=sys.stderr, flush=True)
    studio, held = Studio(scenario), []
    for line in sys.stdin:
        message = json.loads(line)
        if message.get("params", {}).get("name", "") == scenario.get("exit_on"):
            sys.exit("Error: connect ECONNREFUSED")
        if response := studio.answer(message):
            held.append(response)
        if not 0 < len(studio.calls) < scenario.get("gather", 0):
            while held:
                print(json.dumps(held.pop()), flush=True)


if __name__ == "__main__":
    serve_stdio(json.loads(Path(sys.argv[1]).read_bytes()))
