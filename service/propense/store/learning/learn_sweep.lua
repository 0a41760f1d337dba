#!lua flags=allow-oom
-- Deletes a few of the values that commits have replaced. Freeing them all at once would be slow.
-- KEYS: meta, parts, stale.  Replies with the number that are left.
for _, field in ipairs(redis.call('SPOP', KEYS[3], 32)) do
  -- A part's own field is in use again if it has since been written without staging.
  if field:sub(1, 1) == '@' or redis.call('HEXISTS', KEYS[2], 'at:' .. field) == 1 then
    redis.call('HDEL', KEYS[2], field)
  end
end
return redis.call('SCARD', KEYS[3])
