"""A server on the loopback device that speaks as much of vLLM's protocol as TRL's asynchronous trainer needs."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlparse

INFO = {"lora_config": {"max_lora_rank": 64, "max_loras": 64}, "parallel_config": {"data_parallel_size": 1}}
ANSWERS = {"/server_info": {"vllm_config": INFO}, "/v1/models": {"data": [{"max_model_len": 64}]}}


@contextmanager
def serving(sample, load=None):
    """`sample(request)` gives a reply's tokens and their log-probabilities, and `load(request)` takes an adapter."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply(ANSWERS.get(urlparse(self.path).path, {}))

        def do_POST(self):
            request, answer = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}"), {}
            with lock:
                if self.path == "/v1/load_lora_adapter":
                    load(request)
                elif self.path == "/v1/completions":
                    ids, scores = sample(request)
                    best = [{f"token_id:{token}": score} for token, score in zip(ids, scores, strict=True)]
                    logprobs = {"token_logprobs": scores, "top_logprobs": best}
                    answer = {"choices": [{"token_ids": ids, "logprobs": logprobs}]}
            self.reply(answer)

        def reply(self, answer):
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body := json.dumps(answer).encode())))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    lock = threading.Lock()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
