-- The fields in a stub's last value; see stubs.lua.

local function stub_fields(values)
  return type(values[#values]) == 'table' and values[#values]
end

local function without_token(name)
  return name:sub(1, 1) .. name:sub(TOKEN_BYTES + 2)
end

local function stub_field(values, name)
  return stub_fields(values) and stub_fields(values)[without_token(name)]
end

local function add_stub_field(values, name, value)
  if not stub_fields(values) then
    values[#values + 1] = {}
  end
  values[#values][without_token(name)] = value
end
