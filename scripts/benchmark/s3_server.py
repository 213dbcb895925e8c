"""moto's S3 on loopback, with a delay in seconds added to every request.

Prints its port, and serves until its standard input closes.
"""

import logging
import sys
import threading
import time

from moto.server import create_backend_app
from werkzeug.serving import make_server


def serve(delay: float) -> None:
    s3 = create_backend_app("s3")

    def delayed(environ, start_response):
        time.sleep(delay)
        return s3(environ, start_response)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, delayed, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    serve(float(sys.argv[1]))
