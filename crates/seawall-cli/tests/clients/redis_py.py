"""redis-py, blocking and asyncio, against the gateway whose URL is the argument."""

import asyncio
import json
import sys

import redis
import redis.asyncio

URL = sys.argv[1]


def ids(rows):
    return [row and json.loads(row)["id"] for row in rows]


def blocking(**options):
    client = redis.Redis.from_url(URL, **options)
    assert client.ping()
    assert client.info()["role"] == "master"
    assert ids(client.mget("product:1", "product:0")) == [1, None]
    for transaction in (True, False):
        pipeline = client.pipeline(transaction=transaction)
        for number in range(1, 2001):
            pipeline.get(f"product:{number}")
        assert ids(pipeline.execute()) == list(range(1, 2001))
    try:
        client.set("product:1", "x")
    except redis.ResponseError as error:
        assert "then DEL" in str(error)
    else:
        raise AssertionError("SET was accepted")


async def concurrent():
    client = redis.asyncio.Redis.from_url(URL)
    numbers = list(range(2001, 2021))
    rows = await asyncio.gather(*(client.get(f"product:{n}") for n in numbers))
    assert ids(rows) == numbers
    assert await client.delete("product:1", "product:2") == 2
    await client.aclose()


blocking()
blocking(protocol=2, client_name="shop", health_check_interval=1)
asyncio.run(concurrent())
