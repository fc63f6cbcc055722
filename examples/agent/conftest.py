import threading
from http.server import ThreadingHTTPServer

import pytest
from stand_in import Handler


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@pytest.fixture(scope="session", autouse=True)
def stand_in_model():
    with Server(("127.0.0.1", 8471), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield
        server.shutdown()
