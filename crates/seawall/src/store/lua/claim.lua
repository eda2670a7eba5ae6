-- The Token rule, first half: take the right to load each key.
--
-- Per key: 'SEEN HOLDS'. SEEN is the `loaded_at` of the value that the caller wants replaced, or
-- 'force'. HOLDS are the caller's, which a DEL or an eviction may have taken from the record.
-- Result: '+TOKEN HELD_UNTIL' if claimed; '?' if the key is another program's; else its record.
local epoch, schema, fingerprint, token, lease, life = unpack(ARGV, 4, 9)
local first_retry = tostring(now + lease)

local function claim(key, seen, holds)
  local r = read(key)
  if not r then return '?' end
  local current = r.epoch == epoch and of_this_era(r)
  if r.other_format or (current and tonumber(r.schema) > tonumber(schema)) then return r.text end
  if not current or r.schema ~= schema or r.fingerprint ~= fingerprint then discard(r) end

  if seen == 'force' then
    r.token = '-'
  elseif (r.kind ~= 'empty' and r.loaded_at ~= seen) or (r.token ~= '-' and now < tonumber(r.retry_at)) then
    return r.text
  end

  if r.token == '-' then
    r.token, r.tries, r.retry_at = token, '1', first_retry
  else
    -- Under the same token, so that the earlier load may still fill if it is only slow.
    r.tries, r.retry_at = r.tries + 1, now + math.min(lease * 2 ^ r.tries, life)
  end
  r.era, r.epoch, r.schema, r.fingerprint = era, epoch, schema, fingerprint
  add_holds(r, holds)
  if r.kind == 'empty' or #r.holds > 0 then
    write(key, r, life)
  else
    write(key, r)
    redis.call('PEXPIRE', key, life, 'GT')
  end
  return '+' .. r.token .. ' ' .. (r.holds[1] and r.holds[1].ends or '0')
end

-- Keys that are missing and not held all get the same record, which is worked out once.
local first_plain
for i, key in ipairs(KEYS) do
  local plain = not texts[key] and argument(i) == '0 '
  if plain and first_plain then
    redis.call('SET', key, texts[KEYS[first_plain]], 'PX', life)
    reply[i + 2] = reply[first_plain + 2]
  else
    reply[i + 2] = claim(key, argument(i):match('^(%S+) (.*)'))
    if plain then first_plain = i end
  end
end
track_keys()
return reply
