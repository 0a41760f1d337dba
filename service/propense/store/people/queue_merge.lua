#!lua flags=allow-oom
-- KEYS: a shard's meta hash and its queue.  ARGV: its number, and a line from after the time.
enqueue({ '[' .. digits(clock_us()) .. ARGV[2] })
return 1
