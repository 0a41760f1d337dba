-- Runs a script's steps for several experiments; see SharedScript in store/redis/script.py.
-- The last argument has, for each run, the places at which its keys and its arguments end.
local function run()
start()
$steps
end

local all_keys, all_arguments, ends = KEYS, ARGV, ARGV[#ARGV]
local replies, at, keys_done, arguments_done = {}, 1, 0, 0
while at <= #ends do
  local keys_end, arguments_end
  keys_end, arguments_end, at = struct.unpack('<I4I4', ends, at)
  KEYS = { unpack(all_keys, keys_done + 1, keys_end) }
  ARGV = { unpack(all_arguments, arguments_done + 1, arguments_end) }
  local is_done, reply = pcall(run)
  replies[#replies + 1] = is_done and reply or redis.error_reply(reply.err or reply)
  keys_done, arguments_done = keys_end, arguments_end
end
return replies
