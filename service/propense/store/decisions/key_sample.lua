-- A sample of the callers' keys, each with the time and the mark of its latest decision. A key is
-- forgotten when its window closes, so only this sample can tell which side of a trial lost a
-- reward that came late by key. SAMPLE keeps the keys whose hashes are lowest, so a key's chance of
-- being sampled is the same on both sides.

local HASHES, SAMPLED = 2 ^ 48, $keys_sampled
local SAMPLE, samples_up_to
at_start(function()
  SAMPLE, samples_up_to = KEYS[12], nil
end)

local function hash_of(key)
  return digits(tonumber(redis.sha1hex(key):sub(1, 12), 16))
end

-- The highest hash that is in the sample's range.
local function sample_end()
  local is_full = redis.call('ZCARD', SAMPLE) >= SAMPLED
  return is_full and tonumber(redis.call('ZRANGE', SAMPLE, -1, -1, 'WITHSCORES')[2]) or HASHES
end

local function sample_key(key, token)
  samples_up_to = samples_up_to or (redis.call('HGET', KEYS[1], 'compares') == '1' and sample_end() or -1)
  local hash = samples_up_to >= 0 and hash_of(key)
  if hash and tonumber(hash) <= samples_up_to then
    redis.call('ZREMRANGEBYSCORE', SAMPLE, hash, hash)
    redis.call('ZADD', SAMPLE, hash, token:sub(1, 10) .. hash)
    redis.call('ZREMRANGEBYRANK', SAMPLE, SAMPLED, -1)
  end
end

-- The start of the token of a key's latest decision, and how many keys it stands for.
local function sampled_token(key)
  local hash = hash_of(key)
  local found = redis.call('ZRANGE', SAMPLE, hash, hash, 'BYSCORE')[1]
  return found, found and HASHES / sample_end()
end
