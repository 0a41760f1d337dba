#!lua flags=no-writes
-- KEYS: meta, closing.
return archive_lag_us(KEYS[2])
