"""A product list, kept in Redis."""

import html
import http.server
import json
import random
import socket
import urllib.parse

SHELVES, PER_SHELF = 10, 1000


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


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def setup(self):
        super().setup()
        self.redis = Redis()

    def do_GET(self):
        query = dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(self.path).query))

        rows = self.redis("SORT", f"shelf:{int(query['shelf'])}", "BY", "price:*", "LIMIT", 0, int(query["count"]), "GET", "product:*")

        page = "".join(
            f"<article><h2>{html.escape(p['name'].title())}</h2><p>{html.escape(p['about'].capitalize())}</p><b>{p['cents'] / 100:,.2f}</b></article>\n"
            for p in map(json.loads, rows)
        ).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", len(page))
        self.end_headers()
        self.wfile.write(page)

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 1024


stock()
Server(("", 8080), Handler).serve_forever()
