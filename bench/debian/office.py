"""Three WSGI applications whose requests are bound by CPU."""

import csv
import hashlib
import io
import json
import lzma
import random
import statistics

draw = random.Random(1)
ORDERS = [{"id": n, "region": draw.randrange(40), "cents": draw.randint(100, 99999)} for n in range(20000)]


def answer(respond, body):
    respond("200 OK", [("Content-Type", "application/octet-stream"), ("Content-Length", str(len(body)))])
    return [body]


def login(_, respond):
    return answer(respond, hashlib.pbkdf2_hmac("sha256", b"password", b"salt", 40000))


def report(_, respond):
    regions = {}
    for order in json.loads(json.dumps(ORDERS)):
        regions.setdefault(order["region"], []).append(order["cents"])
    return answer(respond, json.dumps({region: statistics.quantiles(cents) for region, cents in regions.items()}).encode())


def export(_, respond):
    sheet = io.StringIO()
    csv.writer(sheet).writerows(order.values() for order in ORDERS)
    return answer(respond, lzma.compress(sheet.getvalue().encode(), preset=1))
