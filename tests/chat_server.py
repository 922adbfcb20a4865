"""A mock chat completions server on the loopback interface, with fault injection."""

import json
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEYWORD = "walrus"
HANG_SECONDS = 60


def is_valid_message(message):
    """Return whether the strictest common servers accept `message`."""
    content = message.get("content")
    if isinstance(content, list):
        texts = [part["text"] for part in content if part["type"] == "text"]
        return bool(content) and all(text.strip() for text in texts)
    if "tool_calls" in message and not message["tool_calls"]:
        return False
    if content is None:
        return "tool_calls" in message
    return bool(content.strip())


class MockChatServer(ThreadingHTTPServer):
    """Replies with `keyword_reply` if the messages contain `KEYWORD`, and with `default_reply` otherwise.

    A reply is a pair of a message and a finish reason. Each request consumes one item of `faults`: an HTTP status
    code, "hang", "html" for a body that is not JSON, or None for no fault. `request_bodies` records the requests
    that had no fault.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), ChatRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.keyword_reply = ({"content": "It is walrus."}, "stop")
        self.default_reply = ({"content": "No idea"}, "stop")
        self.delay_seconds = 0
        self.faults = []
        self.request_bodies = []
        self.last_path = None
        self.last_headers = None
        self.active_request_count = 0
        self.max_active_request_count = 0
        self.lock = threading.Lock()
        self.stop_event = threading.Event()

    def start(self):
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

    def stop(self):
        self.stop_event.set()
        self.shutdown()

    def register_request(self, path, headers, body):
        """Record the start of a request, and return the fault to inject."""
        with self.lock:
            fault = self.faults.pop(0) if self.faults else None
            if not all(is_valid_message(message) for message in body["messages"]):
                fault = HTTPStatus.BAD_REQUEST
            if fault is None:
                self.request_bodies.append(body)
            self.last_path = path
            self.last_headers = headers
            self.active_request_count += 1
            self.max_active_request_count = max(self.max_active_request_count, self.active_request_count)
        return fault

    def unregister_request(self):
        with self.lock:
            self.active_request_count -= 1

    def build_completion(self, messages):
        has_keyword = KEYWORD in json.dumps(messages)
        message, finish_reason = self.keyword_reply if has_keyword else self.default_reply
        return {"choices": [{"message": message, "finish_reason": finish_reason}]}

    def handle_error(self, request, client_address):
        """Ignore the broken connections of clients that have timed out."""


class ChatRequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        content_length = int(self.headers["content-length"])
        body = json.loads(self.rfile.read(content_length))
        fault = self.server.register_request(self.path, self.headers, body)
        self.server.stop_event.wait(HANG_SECONDS if fault == "hang" else self.server.delay_seconds)
        self.server.unregister_request()

        completion = self.server.build_completion(body["messages"])
        self.send_response(fault if isinstance(fault, int) else HTTPStatus.OK)
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(b"<html>" if fault == "html" else json.dumps(completion).encode())

    def log_message(self, *arguments):
        """Disable the access log."""
