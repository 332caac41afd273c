"""Forecast an A/B test of a recommender that runs behind HTTP. A small local server stands in for yours.

python examples/http_service.py saved/mindsim

All simulated sites call the same service, so it must not keep what one of them has told it.
"""

import argparse
import json
import threading
from collections import Counter
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import pandas as pd

import recbole_mindsim as rm

HOST = "127.0.0.1"
LIST_LENGTH = 30  # more than a slate, since the site skips what a reader has read


class Service(BaseHTTPRequestHandler):
    """Ranks articles by their click-through rate, times how much each reader has read of their section."""

    def do_POST(self) -> None:
        """Answer a batch of readers with a list of ids for each."""
        batch = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        lists = [self.ranked(batch["items"], Counter(sections)) for sections in batch["sections_read"]]
        body = json.dumps(lists).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    @staticmethod
    def ranked(items: list[list[Any]], sections_read: Counter[str]) -> list[str]:
        """Return the best ids among ``items``, each of which is an id, a section and a click-through rate."""
        scores = {item: rate * (1 + sections_read[section]) for item, section, rate in items}
        return sorted(scores, key=scores.__getitem__, reverse=True)[:LIST_LENGTH]

    def log_message(self, *_: Any) -> None:
        """Print nothing."""


class Client:
    """Sends each batch of requests to the service in one call."""

    def __init__(self, port: int) -> None:
        self.port = port

    def recommend(self, requests: pd.DataFrame, items: pd.DataFrame, history: pd.DataFrame) -> Any:
        """Return the service's list of ids for each row of ``requests``."""
        sections_by_user = history.groupby("user").category.agg(list).to_dict()
        items = items.assign(rate=(items.clicks_24h + 1) / (items.showings_24h + 10))
        batch = {
            "items": items[["item", "category", "rate"]].to_numpy().tolist(),
            "sections_read": [sections_by_user.get(user, []) for user in requests.user],
        }
        connection = HTTPConnection(HOST, self.port, timeout=60)
        try:
            connection.request("POST", "/recommend", json.dumps(batch))
            return json.load(connection.getresponse())
        finally:
            connection.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", help="the run folder of a simulator")
    parser.add_argument("--days", type=float, help="of the test; by default the log's last, up to seven")
    parser.add_argument("--replications", type=int, default=10)
    arguments = parser.parse_args()

    with ThreadingHTTPServer((HOST, 0), Service) as server:  # port 0 takes any that is free
        threading.Thread(target=server.serve_forever, daemon=True).start()
        policies = {"logged": "logged", "service": Client(server.server_port)}
        print(rm.compare(arguments.run, policies, days=arguments.days, replications=arguments.replications))
        server.shutdown()


if __name__ == "__main__":
    main()
