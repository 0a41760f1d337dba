"""All that knows Redis: keys, scripts, stored records and the private server."""
