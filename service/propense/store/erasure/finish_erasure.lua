#!lua flags=allow-oom
-- Removes the requests that an archiver has carried out, unless they have been made again since.
-- KEYS: erasures.  ARGV: each unit and its entry.
for i = 1, #ARGV, 2 do
  if redis.call('HGET', KEYS[1], ARGV[i]) == ARGV[i + 1] then
    redis.call('HDEL', KEYS[1], ARGV[i])
  end
end
return 1
