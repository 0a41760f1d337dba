"""A login and an order, through Segment's Python client: segment_app.py HOST KEY USER."""

import sys

from segment.analytics import Client

host, key, user = sys.argv[1:]
errors = []
client = Client(key, host=host, gzip=True, on_error=lambda error, batch: errors.append(error))
client.track(user, "Order Completed", {"revenue": 39.5, "product_id": "sku-4"})
client.page(user, name="Home")
client.identify(user, {"plan": "free"}, anonymous_id=f"{user}-before")
client.alias(f"{user}-long-ago", user)
client.shutdown()
assert not errors, errors
