"""The Python client. It loads httpx, and nothing of the service."""
