#!lua
-- Adds a piece to the upload of a model's file, and replies 1, if there is room.
-- KEYS: the upload.  ARGV: the piece's number, the piece, the seconds for which to keep the upload.
if not has_room(#ARGV[2] * (ARGV[1] + 1)) then
  return 0
end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
redis.call('EXPIRE', KEYS[1], ARGV[3])
return 1
