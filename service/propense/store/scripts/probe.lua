#!lua
-- Changes nothing. It declares that it may write, so a full or read-only Redis refuses it.
return 1
