-- The fleet's recent reports of hot keys, each 'PROCESS JSON', scored by when it lapses.
--
-- The key's argument: a report to add, or nothing to read them all, oldest first.
local key, LIFE = KEYS[1], 2000
redis.call('ZREMRANGEBYSCORE', key, '-inf', now)
if argument(1) == '' then
  reply[3] = redis.call('ZRANGE', key, -10000, -1)
else
  redis.call('ZADD', key, now + LIFE, argument(1))
  reply[3] = redis.call('PEXPIRE', key, LIFE)
end
return reply
