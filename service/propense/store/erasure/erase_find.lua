#!lua flags=no-writes
-- Looks through some buckets for the records that hold any of some texts, for a short while.
-- KEYS: meta, then the buckets.  ARGV: the cursor in the first bucket, the fields to ask for at a
--       time, then the texts.
-- Replies how many buckets it finished, the cursor in the next, the fields and the bytes that it
-- saw, and the token and the record of each find.
local MOST_FIELDS, MOST_BYTES = 2000, 1000000
local finished, cursor, fields, bytes, finds = 0, ARGV[1], 0, 0, {}
repeat
  local piece
  cursor, piece = unpack(redis.call('HSCAN', KEYS[2 + finished], cursor, 'COUNT', ARGV[2]))
  for i = 2, #piece, 2 do
    bytes = bytes + #piece[i]
    for text = 3, #piece[i - 1] == TOKEN_BYTES and #ARGV or 0 do
      if piece[i]:find(ARGV[text], 1, true) then
        finds[#finds + 1] = { piece[i - 1], piece[i] }
      end
    end
  end
  fields, finished = fields + #piece / 2, finished + (cursor == '0' and 1 or 0)
until finished == #KEYS - 1 or fields >= MOST_FIELDS or bytes >= MOST_BYTES
return { finished, cursor, fields, bytes, finds }
