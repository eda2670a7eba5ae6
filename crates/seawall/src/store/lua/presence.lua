-- Note that the caller uses an origin for LIFE more milliseconds, and count those that do.
--
-- The key's argument: 'ID LIFE'.
local key = KEYS[1]
local id, life = argument(1):match('^(%x+) (%d+)$')
local real_now = now - ARGV[1]
redis.call('ZADD', key, real_now + life, id)
redis.call('ZREMRANGEBYSCORE', key, '-inf', real_now)
redis.call('PEXPIRE', key, 60000)
reply[3] = redis.call('ZCARD', key)
return reply
