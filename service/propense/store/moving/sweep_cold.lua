#!lua flags=allow-oom
-- Frees the expired entries of some blocks.  KEYS: the cold map.  ARGV: the least score.
-- Replies that of the next block, if there may be one.
local AT_ONCE = 100
local opened = blocks_from(KEYS[1], ARGV[1], '+inf', AT_ONCE)
for _, block in ipairs(opened) do
  for key, entry in pairs(entries_of(block)) do
    if cold_ends_at_us(entry) <= clock_us() then
      block.entries[key], block.is_changed = nil, true
    end
  end
end
save_blocks()
return #opened == AT_ONCE and '(' .. opened[AT_ONCE].score
