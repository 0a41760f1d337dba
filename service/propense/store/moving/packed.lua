-- A map that spends little on each entry, where a Redis hash would spend 100 bytes. It is a sorted
-- set of blocks. A block is a MessagePack table of the entries whose keys lie from its score up to
-- the next block's. Keys have at least 8 bytes. A script that changes a map ends with `save_blocks`.

local BLOCK_BYTES = 2048
local blocks
at_start(function()
  blocks = {}
end)

local function position_of(key)
  return (struct.unpack('>I8', key))
end

local function opened_block(map, score, packed)
  local name = map .. ' ' .. score
  blocks[name] = blocks[name] or { map = map, score = score, entries = packed and cmsgpack.unpack(packed) or {} }
  return blocks[name]
end

local function block_for(map, key)
  local found = redis.call('ZRANGE', map, position_of(key), 0, 'BYSCORE', 'REV', 'LIMIT', 0, 1, 'WITHSCORES')
  return found[2] or '0', found[1]
end

local function packed_get(map, key)
  local score, packed = block_for(map, key)
  if blocks[map .. ' ' .. score] or (packed and packed:find(key, 1, true)) then
    return opened_block(map, score, packed).entries[key]
  end
end

-- A value of nil removes the entry.
local function packed_set(map, key, value)
  local block = opened_block(map, block_for(map, key))
  block.entries[key], block.is_changed = value, true
end

-- Up to `count` blocks in order, from the first whose score is `from` or more.
local function blocks_from(map, from, to, count)
  local found, opened = redis.call('ZRANGE', map, from, to, 'BYSCORE', 'LIMIT', 0, count, 'WITHSCORES'), {}
  for i = 1, #found, 2 do
    opened[#opened + 1] = opened_block(map, found[i + 1], found[i])
  end
  return opened
end

-- Keys at one position stay together, since a score cannot tell them apart.
local function save_in_parts(block, parts)
  local keys, positions = {}, {}
  for key in pairs(block.entries) do
    keys[#keys + 1], positions[key] = key, position_of(key)
  end
  table.sort(keys, function(a, b)
    return positions[a] < positions[b]
  end)
  local score, part, count = block.score, {}, 0
  for i, key in ipairs(keys) do
    if count >= #keys / parts and positions[key] > positions[keys[i - 1]] then
      redis.call('ZADD', block.map, score, cmsgpack.pack(part))
      score, part, count = positions[key], {}, 0
    end
    part[key], count = block.entries[key], count + 1
  end
  redis.call('ZADD', block.map, score, cmsgpack.pack(part))
end

local function save_blocks()
  for _, block in pairs(blocks) do
    if block.is_changed then
      redis.call('ZREMRANGEBYSCORE', block.map, block.score, block.score)
      local packed = next(block.entries) and cmsgpack.pack(block.entries)
      if packed and #packed > BLOCK_BYTES then
        save_in_parts(block, math.ceil(#packed / BLOCK_BYTES))
      elseif packed then
        redis.call('ZADD', block.map, block.score, packed)
      end
    end
  end
  blocks = {}
end
