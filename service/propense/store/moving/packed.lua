-- A map that spends little on each entry, where a Redis hash would spend 100 bytes. It is a sorted
-- set of blocks. A block has, as MessagePack values, the keys from its score up to the next block's,
-- each with its value. Keys have at least 8 bytes. A script that changes a map ends with `save_blocks`.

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
  blocks[name] = blocks[name] or { map = map, score = score, packed = packed or '' }
  return blocks[name]
end

-- A block is unpacked only if it must be, which is most of the cost of using it.
local function entries_of(block)
  if not block.entries then
    local flat = block.packed ~= '' and { cmsgpack.unpack(block.packed) } or {}
    block.entries = {}
    for i = 1, #flat, 2 do
      block.entries[flat[i]] = flat[i + 1]
    end
  end
  return block.entries
end

-- The block in which a key belongs, and whether it may have that key.
local function block_for(map, key)
  local found = redis.call('ZRANGE', map, position_of(key), 0, 'BYSCORE', 'REV', 'LIMIT', 0, 1, 'WITHSCORES')
  local block = opened_block(map, found[2] or '0', found[1])
  return block, block.entries or block.packed:find(key, 1, true)
end

local function packed_get(map, key)
  local block, may_have_it = block_for(map, key)
  return may_have_it and entries_of(block)[key]
end

-- A value of nil removes the entry.
local function packed_set(map, key, value)
  local block, may_have_it = block_for(map, key)
  if may_have_it or not value then
    entries_of(block)[key] = value
  else
    block.packed = block.packed .. cmsgpack.pack(key, value)
  end
  block.is_changed = true
end

-- Up to `count` blocks in order, from the first whose score is `from` or more.
local function blocks_from(map, from, to, count)
  local found, opened = redis.call('ZRANGE', map, from, to, 'BYSCORE', 'LIMIT', 0, count, 'WITHSCORES'), {}
  for i = 1, #found, 2 do
    opened[#opened + 1] = opened_block(map, found[i + 1], found[i])
  end
  return opened
end

-- Saves a block's entries, in several blocks if they are too large. Keys at one position stay
-- together, since a score cannot tell them apart.
local function save_entries(block)
  local pairs_packed, positions, size = {}, {}, 0
  for key, value in pairs(entries_of(block)) do
    local packed = cmsgpack.pack(key, value)
    pairs_packed[#pairs_packed + 1], positions[packed], size = packed, position_of(key), size + #packed
  end
  local score, first, each = block.score, 1, #pairs_packed / math.ceil(size / BLOCK_BYTES)
  if size > BLOCK_BYTES then
    table.sort(pairs_packed, function(a, b)
      return positions[a] < positions[b]
    end)
  end
  for i, packed in ipairs(pairs_packed) do
    local following = positions[pairs_packed[i + 1] or '']
    if not following or (i - first + 1 >= each and following > positions[packed]) then
      redis.call('ZADD', block.map, score, table.concat(pairs_packed, '', first, i))
      score, first = following, i + 1
    end
  end
end

local function save_blocks()
  for _, block in pairs(blocks) do
    if block.is_changed then
      redis.call('ZREMRANGEBYSCORE', block.map, block.score, block.score)
      if block.entries or #block.packed > BLOCK_BYTES then
        save_entries(block)
      else
        redis.call('ZADD', block.map, block.score, block.packed)
      end
    end
  end
  blocks = {}
end
