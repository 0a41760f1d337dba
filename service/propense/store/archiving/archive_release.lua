#!lua flags=allow-oom
-- Frees the buckets that are wholly in the log, and gives up the lease. A trial's verdict and the
-- totals move on in the same step, so that they have counted exactly the decisions that are archived.
-- KEYS: meta, closing, shared, shared ends, trial, holdout, stubs, unmoved, then the buckets.
-- ARGV: holder, archived through, the verdict and its sums, the totals and theirs, the revision of
--       the losses that was logged or "", then the buckets' seconds. A verdict or totals may be "" for none, or "=" for no change.
if redis.call('HGET', KEYS[1], 'holder') ~= ARGV[1] then
  return 0
end
for i = 9, #KEYS do
  redis.call('HINCRBY', KEYS[1], 'held', 0 - (redis.call('HGET', KEYS[i], BUCKET_SIZE) or 0))
  redis.call('UNLINK', KEYS[i])
  redis.call('ZREM', KEYS[2], ARGV[i - 1])
end
free_stubs(KEYS[7], KEYS[2], ARGV[2])
if redis.call('EXISTS', KEYS[2]) == 0 then
  redis.call('UNLINK', KEYS[8])
end
local function keep(field, record, key, sums)
  if record == '' or redis.call('HEXISTS', KEYS[1], 'config') == 0 then
    redis.call('HDEL', KEYS[1], field)
    redis.call('UNLINK', key)
  elseif record ~= '=' then
    redis.call('HSET', KEYS[1], field, record)
    redis.call('SET', key, sums)
  end
end
keep('verdict', ARGV[3], KEYS[5], ARGV[4])
keep('totals', ARGV[5], KEYS[6], ARGV[6])
redis.call('HSET', KEYS[1], 'archived', ARGV[2])
if ARGV[7] ~= '' and redis.call('HEXISTS', KEYS[1], 'losses') == 1 then
  redis.call('HSET', KEYS[1], 'losses_logged', ARGV[7])
end
redis.call('HDEL', KEYS[1], 'holder', 'held_until')
if redis.call('HEXISTS', KEYS[1], 'config') == 0 and redis.call('EXISTS', KEYS[2]) == 0 then
  redis.call('UNLINK', KEYS[3], KEYS[4])
  -- Decisions that were closed early are logged with closing times still to come. A new experiment
  -- of this name needs another series of files, or its rows would seem to be logged already.
  if redis.call('HDEL', KEYS[1], 'closed_early') == 1 then
    redis.call('HDEL', KEYS[1], 'sealed', 'archived', 'series', 'filing')
  end
end
return 1
