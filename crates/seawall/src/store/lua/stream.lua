-- A cache's insert stream. Its ids are 'BIRTH-N' with N counting up by one, so a follower can tell
-- when entries were trimmed or the stream was lost and begun again.
local stream = KEYS[1]
local last = redis.call('XREVRANGE', stream, '+', '-', 'COUNT', 1)[1]
if last then
  last = last[1]
else
  last = redis.call('XADD', stream, time[1] .. string.format('%06d', time[2]) .. '-0', 'begun', '')
  redis.call('PEXPIRE', stream, MONTH)
end
