#!lua flags=allow-oom
-- Frees callers' keys that were frozen, unless they have decided again since.
-- KEYS: the cold map.  ARGV: each key's name in Redis, and the token of its decision.
for i = 1, #ARGV, 2 do
  if cold_get(KEYS[1], ARGV[i]) == ARGV[i + 1] then
    cold_remove(KEYS[1], ARGV[i])
  end
end
save_blocks()
return 1
