-- Take or renew the feed's lease if it is free or ours, and return the record.
--
-- args: the caller; how long it wants the lease, 0 to give it up; then, from a caller that has been
-- reading, its position and when it was last caught up, or '' for each.
local ok, r = pcall(cjson.decode, redis.call('GET', key) or '')
if not ok or type(r) ~= 'table' or type(r.ends) ~= 'string' then
  r = {reader = '', ends = '0', position = '', caught_up = '0'}
end
if r.reader == args[1] or tonumber(r.ends) <= now then
  r.reader, r.ends = args[1], string.format('%d', now + args[2])
  if args[3] ~= '' then r.position = args[3] end
  if args[4] ~= '' then r.caught_up = args[4] end
  redis.call('SET', key, cjson.encode(r), 'PX', MONTH)
end
return {r.reader == args[1] and 1 or 0, r.position, tonumber(r.caught_up), now}
