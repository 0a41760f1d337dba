-- For wrk. Arguments: a file of bodies, one a line; the share of decisions to reward; the path.
local chooses, rewards, turn = {}, {}, 0
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.headers["Authorization"] = "Bearer benchmark-decide-key"

function init(args)
  for body in io.lines(args[1]) do
    chooses[#chooses + 1] = wrk.format(nil, args[3], nil, body)
  end
  local rewarded = tonumber(args[2])
  if rewarded == 0 then
    response = nil -- wrk then skips parsing the replies
    return
  end
  response = function(_, _, body)
    if math.random() >= rewarded then
      return
    end
    local id, event = body:match('"decision_id":"([^"]+)"'), body:match('"eventId":"([^"]+)"')
    if id then
      rewards[#rewards + 1] = wrk.format(nil, "/reward", nil, '{"decision_id":"' .. id .. '"}')
    elseif event then
      local path = args[3]:gsub("rank$", "events/" .. event .. "/reward")
      rewards[#rewards + 1] = wrk.format(nil, path, nil, '{"value":1}')
    end
  end
end

function request()
  turn = turn % #chooses + 1
  return table.remove(rewards) or chooses[turn]
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"requests": %d, "rate": %f, "p50_ms": %f, "p99_ms": %f, "failures": %d}',
    summary.requests,
    summary.requests / summary.duration * 1e6,
    latency:percentile(50) / 1e3,
    latency:percentile(99) / 1e3,
    errors.status + errors.connect + errors.read + errors.write + errors.timeout
  ))
end
