"""A WSGI application whose requests say what they cost, as in ?wait=200000ns or ?cpu=2000ns."""

import time


def application(environ, respond):
    resource, _, amount = environ["QUERY_STRING"].partition("=")
    nanoseconds = int(amount.removesuffix("ns") or 0)
    if resource == "wait":
        time.sleep(nanoseconds / 1e9)
    else:
        end = time.thread_time_ns() + nanoseconds
        while time.thread_time_ns() < end:
            sum(range(1000))
    respond("200 OK", [("Content-Length", "0")])
    return []
