"""A product list, kept in Redis. Its argument is the URL that takes its Zipkin spans."""

import html
import http.server
import json
import queue
import random
import socket
import sys
import threading
import time
import urllib.parse
import urllib.request

SHELVES, PER_SHELF = 10, 1000
spans = queue.SimpleQueue()


class Redis:
    def __init__(self):
        self.stream = socket.create_connection(("redis", 6379)).makefile("rwb")

    def __call__(self, *words):
        words = [str(word).encode() for word in words]
        self.stream.write(b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(w), w) for w in words))
        self.stream.flush()
        return self.reply()

    def reply(self):
        line = self.stream.readline()
        if line.startswith(b"*"):
            return [self.reply() for _ in range(int(line[1:]))]
        if line.startswith(b"$"):
            return self.stream.read(int(line[1:]) + 2)[:-2]
        if not line.startswith((b"+", b":")):
            raise OSError(f"Redis answered {line!r}")
        return line[1:-2]


def stock():
    redis, draw = Redis(), random.Random(1)
    words = ["".join(draw.choices("aeioulnrstkmd", k=draw.randint(3, 9))) for _ in range(2000)]
    for n in range(SHELVES * PER_SHELF):
        product = {"name": " ".join(draw.choices(words, k=3)), "about": " ".join(draw.choices(words, k=30)), "cents": draw.randint(100, 99999)}
        redis("MSET", f"product:{n}", json.dumps(product), f"price:{n}", product["cents"])
        redis("SADD", f"shelf:{n % SHELVES}", n)


def record(began, **fields):
    spans.put({"timestamp": int(began * 1e6), "duration": max(int((time.time() - began) * 1e6), 1), "localEndpoint": {"serviceName": "shop"}, **fields})


def report():
    while True:
        time.sleep(1)
        batch = [spans.get() for _ in range(spans.qsize())]
        try:
            urllib.request.urlopen(urllib.request.Request(sys.argv[1], json.dumps(batch).encode(), {"Content-Type": "application/json"}), timeout=1).close()
        except OSError:
            pass  # nothing listens between runs


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def setup(self):
        super().setup()
        self.redis = Redis()

    def do_GET(self):
        began, trace = time.time(), f"{random.getrandbits(64):016x}"
        query = dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(self.path).query))

        asked = time.time()
        rows = self.redis("SORT", f"shelf:{int(query['shelf'])}", "BY", "price:*", "LIMIT", 0, int(query["count"]), "GET", "product:*")
        record(asked, traceId=trace, parentId=trace, id=f"{random.getrandbits(64):016x}", kind="CLIENT", name="sort", remoteEndpoint={"serviceName": "redis"})

        page = "".join(
            f"<article><h2>{html.escape(p['name'].title())}</h2><p>{html.escape(p['about'].capitalize())}</p><b>{p['cents'] / 100:,.2f}</b></article>\n"
            for p in map(json.loads, rows)
        ).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", len(page))
        self.end_headers()
        self.wfile.write(page)
        record(began, traceId=trace, id=trace, kind="SERVER", name="get /products")

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 1024


stock()
threading.Thread(target=report, daemon=True).start()
Server(("", 8080), Handler).serve_forever()
