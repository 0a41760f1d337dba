"""The Python client. It loads httpx and httpcore, and nothing of the service."""
