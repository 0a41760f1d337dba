#!lua flags=allow-oom
-- Records rewards and metrics, and corrects what each rewarded pull was counted at.
-- KEYS: those of keys.for_deciding, then one bucket for each reward.
-- ARGV: the most rewards for a decision, then for each reward its token, its value and a nonce
--       packed together, and "" or the JSON list [slot, arm, metric, reward_id], each text or false.
-- Replies for each what record_reward does.
local replies, count = {}, (#ARGV - 1) / 3
for i = 1, count do
  local token, sent, details = ARGV[3 * i - 1], ARGV[3 * i], ARGV[3 * i + 1]
  local bucket = KEYS[#KEYS - count + i]
  replies[i] = record_reward(bucket, token, sent, unpack(details ~= '' and cjson.decode(details) or {}))
end
save_rewards()
return replies
