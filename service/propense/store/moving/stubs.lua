-- A stub is what Redis keeps of a decision that has been moved to the log's folder: enough to take
-- its rewards. The packed map STUBS has each by its token, as these MessagePack values:
--
-- - the number of its shape, which has all that many decisions share and lies in the shared hash
-- - for each slot its arm, and its propensity if a key may ask for that again
-- - the token that names its stay, if that is another's
-- - a table of any fields that its bucket would hold (see outcomes.py), named without the token
--
-- It follows record.lua and packed.lua.

local STUBS, stub
at_start(function()
  STUBS, stub = KEYS[15], nil
end)

local function record_of_stub(token, values)
  local record, metrics, teaches, is_keyed, stay = cmsgpack.unpack(redis.call('HGET', KEYS[10], 'h' .. values[1]))
  local page, at = read_page(token, record), 2
  for i = 1, page.slots do
    page[i].arm, page[i].propensity = values[at], is_keyed and values[at + 1] or 0
    at = at + (is_keyed and 2 or 1)
  end
  page = read_page(token, bare_record(page))
  page.is_moved, page.metrics, page.taught = true, metrics, teaches and #page.record
  page.root = stay == 'own' and token or stay == 'joined' and values[at] or nil
  return page
end

-- The values of a whole page's stub. `shape_number` gives a shape its number. This spoils the page.
local function stub_of(page, is_keyed, shape_number)
  local values, metrics = { 0 }, metric_definitions(page)
  for i = 1, page.slots do
    values[#values + 1] = page[i].arm
    values[#values + 1] = is_keyed and page[i].propensity or nil
    page[i].arm, page[i].propensity, page[i].offer = '', 0, string.rep('\0', #page[i].offer)
  end
  local stay = page.root == page.token and 'own' or page.root and 'joined' or ''
  values[#values + 1] = stay == 'joined' and page.root or nil
  values[1] = shape_number(cmsgpack.pack(bare_record(page), metrics, page.taught and true, is_keyed, stay))
  return values
end

-- The page of an open decision, whole or moved. The functions below are then about that decision.
local function read_decision(bucket, token)
  local record = bucket and redis.call('HGET', bucket, token)
  local packed = not record and packed_get(STUBS, token)
  stub = packed and { token = token, values = { cmsgpack.unpack(packed) } }
  return record and read_page(token, record) or stub and record_of_stub(token, stub.values)
end

-- A field that was written while its decision was being moved may still be in the bucket.
local function get_field(bucket, name)
  return stub and stub_field(stub.values, name) or redis.call('HGET', bucket, name)
end

local function set_field(bucket, name, value)
  if stub then
    add_stub_field(stub.values, name, value)
    packed_set(STUBS, stub.token, cmsgpack.pack(unpack(stub.values)))
  else
    redis.call('HSET', bucket, name, value)
  end
end

-- The summary of the decision that a caller's key was frozen with.
local function cold_summary(key)
  local token = cold_get(KEYS[16], key)
  local packed = token and closes_at_us(token) > now and packed_get(STUBS, token)
  return packed and summary(record_of_stub(token, { cmsgpack.unpack(packed) }))
end
