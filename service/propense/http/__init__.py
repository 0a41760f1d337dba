"""A small HTTP/1.1 server on asyncio, with llhttp's parser from httptools."""
