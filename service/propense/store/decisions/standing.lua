-- How a trial stands while its windows are open. For each version, side and outcome, the hash has
-- the draws that were shown, and the sum of what their outcomes have gained over their blanks, with
-- a bound on the sum of its squares. store/verdicts/standing.py reads it.

local standing
at_start(function()
  standing = {}
end)

local function stand(draw, metric, draws, sum, squares)
  local side = math.floor(draw.token:byte(9) / 64) -- of the token's mark
  if draw.source == 'drawn' and draw.is_learned and (side == 1 or side == 2) then
    local field = draw[1].version .. ' ' .. side .. ' ' .. metric
    local sums = standing[field] or { 0, 0, 0 }
    standing[field] = { sums[1] + draws, sums[2] + sum, sums[3] + squares }
  end
end

local function stand_draw(draw)
  stand(draw, '', 1, 0, 0)
end

-- The square of a page's total is at most its slots' squares, times their number.
local function stand_outcome(draw, terms, value, earlier)
  local squares = (value - terms.blank) ^ 2 - (earlier - terms.blank) ^ 2
  stand(draw, terms.metric or '', 0, value - earlier, draw.slots * squares)
end

local function save_standing()
  for field, sums in pairs(born and standing or {}) do
    local old = { struct.unpack('<ddd', redis.call('HGET', KEYS[19], field) or string.rep('\0', 24)) }
    redis.call('HSET', KEYS[19], field, struct.pack('<ddd', old[1] + sums[1], old[2] + sums[2], old[3] + sums[3]))
  end
end
