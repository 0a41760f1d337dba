#!lua
-- Keeps a catalogue at least until a closing time has been archived.
-- KEYS: meta, catalogues, catalogue ends.  ARGV: digest, closing time, optionally the catalogue.
-- Replies 1 if Redis has it.
redis.call('ZADD', KEYS[3], 'GT', ARGV[2], ARGV[1])
if ARGV[3] then
  redis.call('HSET', KEYS[2], ARGV[1], ARGV[3])
end
return redis.call('HEXISTS', KEYS[2], ARGV[1])
