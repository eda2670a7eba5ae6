-- Read a copy of a hot key's record, or write one. copy.rs describes the format.
--
-- The key's argument: nothing to read it, or 'ENDS\nCOPY' to write it.
local ends, start = argument(1):match('^(%d+)\n()')
reply[3] = ''
if not ends then
  reply[3] = redis.call('GET', KEYS[1]) or ''
elseif tonumber(ends) > now then
  redis.call('SET', KEYS[1], argument(1):sub(start), 'PX', ends - now)
end
return reply
