"""Reaching Redis: connections, shards, failover, scripts and memory."""
