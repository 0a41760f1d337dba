#!lua flags=allow-oom
if ARGV[1] == '1' then return redis.call('SET', KEYS[1], 'short of replicas', 'EX', 60) end
return redis.call('APPEND', KEYS[1], '') and redis.status_reply('OK')
