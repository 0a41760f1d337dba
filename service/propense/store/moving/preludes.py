"""The Lua that scripts need in order to find what is kept of moved decisions."""

from propense.store.decisions.records import RECORD_LUA
from propense.store.redis.script import lua

PACKED_LUA, FIELDS_LUA = lua("moving/packed"), lua("moving/stub_fields")
COLD_LUA = PACKED_LUA, lua("moving/cold")
CLOSING_LUA = PACKED_LUA, lua("moving/closing")
STUBS_LUA = RECORD_LUA, *COLD_LUA, FIELDS_LUA, lua("moving/stubs")
