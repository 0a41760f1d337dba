#!lua flags=allow-oom
-- Frees units from their arms, and takes all that is about a visitor out of their stays.
-- KEYS: those of keys.for_deciding.  ARGV: the units' digests, and the tokens of further stays.
for _, name in ipairs(ARGV) do
  local held = #name == UNIT_BYTES and stored_binding(name)
  local stay = read_stay(held and held.root or name)
  if stay then
    stay.record = bare_record(read_page(stay.token, stay.record))
    save_stay(stay)
  end
  if held then
    unbind(name)
  end
end
return 1
