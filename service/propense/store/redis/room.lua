-- How much more may be stored for new work. store/redis/memory.py explains and fills in the figures.

local function free_bytes()
  local used, most = memory()
  return most > 0 and $full * most - used or math.huge
end

local function has_room(held)
  return held < $share_of_free * free_bytes()
end
