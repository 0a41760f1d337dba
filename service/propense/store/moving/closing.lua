-- How the archiver comes to know of stubs. Their seconds are not in the `closing` set, which would
-- take more than they do, but the first stub's is. It follows packed.lua.

local STUB_COST = 100 -- with its unit's visit, as an experiment's `held` counts it

-- When the stub that is first or last to close does so, by the function `pick`.
local function outer_stub_us(stubs, place, pick)
  local block, found = redis.call('ZRANGE', stubs, place, place)[1], nil
  for token in pairs(entries_of({ packed = block or '' })) do
    found = pick(found or position_of(token), position_of(token))
  end
  return found
end

local function list_first_stub(stubs, closing)
  local first = outer_stub_us(stubs, 0, math.min)
  if first then
    redis.call('ZADD', closing, digits(first / 1e6), digits(first / 1e6))
  end
end

local function free_stubs(stubs, closing, through_us)
  local count = 0
  for _, block in ipairs(blocks_from(stubs, 0, through_us, -1)) do
    for token in pairs(entries_of(block)) do
      if position_of(token) <= tonumber(through_us) then
        block.entries[token], block.is_changed, count = nil, true, count + 1
      end
    end
  end
  save_blocks()
  redis.call('HINCRBY', KEYS[1], 'held', digits(0 - count * STUB_COST))
  list_first_stub(stubs, closing)
end
