#!lua flags=no-writes
-- Reads some blocks of stubs.  KEYS: those of keys.for_deciding.
-- ARGV: the least and the greatest score, as ZRANGE takes them, and the most blocks; or nothing,
--       for the last block.
-- Replies the score of the next block if there is one, and for each stub its token, its window, and
-- the names and values of its fields.
local last = not ARGV[1] and redis.call('ZRANGE', STUBS, -1, -1, 'WITHSCORES')[2]
local opened = blocks_from(STUBS, ARGV[1] or last or 0, ARGV[2] or '+inf', (ARGV[3] or 1) + 1)
local following = #opened > tonumber(ARGV[3] or 1) and table.remove(opened).score
local stubs, windows = {}, {}
for _, block in ipairs(opened) do
  for token, packed in pairs(entries_of(block)) do
    local values = { cmsgpack.unpack(packed) }
    windows[values[1]] = windows[values[1]] or record_of_stub(token, values)[1].window_us
    local found = { token, windows[values[1]] }
    for name, value in pairs(stub_fields(values) or {}) do
      found[#found + 1], found[#found + 2] = name:sub(1, 1) .. token .. name:sub(2), value
    end
    stubs[#stubs + 1] = found
  end
end
return { following, stubs }
