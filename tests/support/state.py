"""All that a Redis holds, in a form that does not depend on its version or its encodings."""

from itertools import chain


def commands_to_rebuild(redis):
    for key in sorted(redis.scan_iter()):
        match redis.type(key):
            case b"string":
                yield [b"SET", key, redis.get(key)]
            case b"hash":
                yield [b"HSET", key, *chain(*sorted(redis.hgetall(key).items()))]
            case b"set":
                yield [b"SADD", key, *sorted(redis.smembers(key))]
            case b"list":
                yield [b"RPUSH", key, *redis.lrange(key, 0, -1)]
            case b"zset":
                pairs = redis.zrange(key, 0, -1, withscores=True)
                yield [b"ZADD", key, *chain(*((b"%d" % score, one) for one, score in pairs))]
