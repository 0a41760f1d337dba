-- Caps on the count of an arm's draws. The meta hash has `count_caps`, a list of each arm with its
-- count and its period in microseconds or 0; and `cap_counts`, which has each arm's draws as runs of
-- a start, an end and a count. A run counts until its end has left the period, so that no stretch of
-- that length has more than the cap.

local RUNS_PER_PERIOD = 50
local caps, cap_counts, has_counted
at_start(function()
  caps, cap_counts, has_counted = settings[9] and cjson.decode(settings[9]), nil, false
end)

local function draws_of(arm, period)
  cap_counts = cap_counts or cmsgpack.unpack(redis.call('HGET', KEYS[1], 'cap_counts') or '\128')
  local runs = cap_counts[arm] or {}
  while period > 0 and runs[1] and runs[1][2] + period <= now do
    table.remove(runs, 1)
  end
  local total = 0
  for _, run in ipairs(runs) do
    total = total + run[3]
  end
  cap_counts[arm] = runs
  return total, runs
end

local function is_fresh_draw(page)
  return (page.source == 'drawn' or page.source == 'holdout') and (page.root or page.token) == page.token
end

-- Unless a draw has left out every arm that has reached its cap, the negative of a number with a bit
-- for each of those. This does not depend on the arm that was drawn.
local function overlooked_caps(page, left_out)
  local spent = 0
  for at, cap in ipairs(caps and is_fresh_draw(page) and caps or {}) do
    spent = spent + (draws_of(cap[1], cap[3]) >= cap[2] and 2 ^ (at - 1) or 0)
  end
  return bit.band(spent, left_out) ~= spent and -spent
end

local function count_against_caps(page)
  for _, cap in ipairs(caps and is_fresh_draw(page) and caps or {}) do
    for place = 1, page.slots do
      if page[place].arm == cap[1] then
        local _, runs = draws_of(cap[1], cap[3])
        if #runs == 0 or (cap[3] > 0 and runs[#runs][1] + cap[3] / RUNS_PER_PERIOD <= now) then
          runs[#runs + 1] = { now, now, 0 }
        end
        runs[#runs][2], runs[#runs][3], has_counted = now, runs[#runs][3] + 1, true
      end
    end
  end
end

local function save_cap_counts()
  if has_counted then
    local kept = {}
    for _, cap in ipairs(caps) do
      kept[cap[1]] = cap_counts[cap[1]]
    end
    redis.call('HSET', KEYS[1], 'cap_counts', cmsgpack.pack(kept))
  end
end
