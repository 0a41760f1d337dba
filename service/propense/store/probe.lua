#!lua flags=allow-oom
-- Changes nothing. It declares that it may write, so a read-only Redis refuses it.
return 1
