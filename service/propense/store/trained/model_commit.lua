#!lua flags=allow-oom
-- Makes an upload a model's file. Replies 1 if the model is new.
-- KEYS: the model, its file, its outbox, the upload.  ARGV: digest, size, summary, audit entry.
local upload, was_new = unpack(redis.call('HMGET', KEYS[1], 'upload', 'was_new'))
if upload == KEYS[4] then -- a resend
  return tonumber(was_new)
elseif redis.call('PERSIST', KEYS[4]) == 0 then
  return redis.error_reply('the upload has expired')
end
local is_new = 1 - redis.call('EXISTS', KEYS[1])
redis.call('UNLINK', KEYS[2])
redis.call('RENAME', KEYS[4], KEYS[2])
redis.call('HSET', KEYS[1], 'digest', ARGV[1], 'bytes', ARGV[2], 'summary', ARGV[3], 'upload', KEYS[4], 'was_new', is_new)
redis.call('ZADD', KEYS[3], digits(clock_us()), ARGV[4])
return is_new
