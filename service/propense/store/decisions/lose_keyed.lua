#!lua flags=allow-oom
-- Counts rewards that came for keys with no open decision. A resend counts again.
-- KEYS: those of keys.for_deciding, then each reward's key.  ARGV: (value, metric or "") for each.
local replies, count = {}, #ARGV / 2
for i = 1, count do
  local token, weight = sampled_token(KEYS[#KEYS - count + i])
  if token then
    lose_late(token, ARGV[2 * i] ~= '' and ARGV[2 * i], tonumber(ARGV[2 * i - 1]), weight)
  end
  replies[i] = 1
end
save_losses()
return replies
