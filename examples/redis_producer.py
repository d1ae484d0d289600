"""Any Redis client is a producer: send plain entries, then ask for what follows from them.

    python examples/redis_producer.py redis://localhost:6379

It writes to the stream `example:events`. To have a worker answer, start one first:

    streamrec worker --redis-url redis://localhost:6379 --namespace example
"""

import argparse
import csv
from pathlib import Path

from redis import Redis

from streamrec import Client

parser = argparse.ArgumentParser(description="Send examples/ratings.csv to a Redis stream.")
parser.add_argument("redis_url")
url = parser.parse_args().redis_url

with (
    Redis.from_url(url) as redis,
    Path(__file__).with_name("ratings.csv").open(encoding="utf-8") as file,
):
    # Each row has a timestamp, so sending it twice changes nothing.
    for row in csv.DictReader(file):
        redis.xadd("example:events", row)

with Client(redis_url=url, namespace="example") as client:
    for entry in client.recommend("ann", n=3).items:
        print(f"{entry.score:.3f}  {entry.item}")
