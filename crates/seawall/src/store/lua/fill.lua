-- The Token rule, second half: end a claim, if the record still carries its token.
--
-- Per key: 'HOW TOKEN LOADED_AT FRESH_UNTIL LIFE\nPAYLOAD', where HOW is 'value', 'packed',
-- 'absent', 'failed' or 'unstorable'. Result: 1 if accepted, else 0.

-- The keys of one claim mostly have the same record, which is parsed once and left as it is.
local parsed, filled = {}, blank()

local function fill(key, request)
  local how, token, loaded_at, fresh_until, life, start = request:match('^(%l+) (%x+) (%d+) (%d+) (%d+)\n()')
  local r = parsed[texts[key]] or read(key)
  parsed[texts[key]] = r
  if not r or r.token ~= token or not of_this_era(r) then return 0 end

  if how == 'failed' then
    r = read(key)
    r.tries, r.failures, r.retry_at = '0', r.failures + 1, now + math.min(100 * 2 ^ r.failures, 2000)
    write(key, r)
  elseif how == 'unstorable' then
    write(key, discard(read(key)), 0)
  else
    -- It carries no token, so this fill can never be applied a second time.
    filled.era, filled.epoch, filled.schema, filled.fingerprint = r.era, r.epoch, r.schema, r.fingerprint
    filled.kind, filled.loaded_at, filled.fresh_until = how, loaded_at, fresh_until
    filled.holds, filled.payload = r.holds, request:sub(start)
    write(key, filled, life)
  end
  return 1
end

for i, key in ipairs(KEYS) do reply[i + 2] = fill(key, argument(i)) end
track_keys()
return reply
