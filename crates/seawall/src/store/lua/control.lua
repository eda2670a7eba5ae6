-- Merge the caller's view of a cache's epoch and mode with the fleet's, and return the result:
-- 'EPOCH CLEARED_AT MODE MODE_AT ERA'. The later change wins, so whatever an eviction, a restart or
-- a failover loses is restored by the first process that remembers it.
--
-- The key's argument: 'NEW_EPOCH CLEARED_AT MODE MODE_AT KNOWN_EPOCH', where a time of 'now' asks
-- for a change.
local PATTERN = '^(%x+) (%w+) (%S+) (%w+) (%x+)$'
local key = KEYS[1]
local new_epoch, my_cleared_at, my_mode, my_mode_at, my_epoch = argument(1):match(PATTERN)
local stored = redis.call('GET', key) or ''
local epoch, cleared_at, mode, mode_at, stored_era = stored:match(PATTERN)
if not epoch then epoch, cleared_at, mode, mode_at = new_epoch, 0, 'normal', 0 end
cleared_at, mode_at = tonumber(cleared_at), tonumber(mode_at)

-- A failover may have lost a clear, and on Cluster no new era voids the other shards' records. So an
-- epoch from another era stands only if the caller has it too, and would know of a later one.
if stored_era ~= era and ARGV[3] ~= '1' and my_epoch ~= epoch then epoch = new_epoch end

my_cleared_at = tonumber(my_cleared_at) or math.max(now, cleared_at + 1)
if my_cleared_at > cleared_at then epoch, cleared_at = new_epoch, my_cleared_at end
my_mode_at = tonumber(my_mode_at) or math.max(now, mode_at + 1)
if my_mode_at > mode_at then mode, mode_at = my_mode, my_mode_at end

local merged = table.concat({epoch, cleared_at, mode, mode_at, era}, ' ')
-- Every write is pushed to the whole fleet, so the expiry is renewed only now and then.
if merged ~= stored or redis.call('PTTL', key) < MONTH / 2 then
  redis.call('SET', key, merged, 'PX', MONTH)
  redis.call('EXISTS', key)
end
reply[3] = merged
return reply
