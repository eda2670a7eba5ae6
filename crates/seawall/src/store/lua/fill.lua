-- The Token rule, second half: end a claim, if the record still carries its token.
--
-- Per key: 'HOW TOKEN LOADED_AT FRESH_UNTIL LIFE\nPAYLOAD', where HOW is 'value', 'absent',
-- 'failed' or 'unstorable'. Result: 1 if accepted, else 0.
local function fill(key, request)
  local how, token, loaded_at, fresh_until, life, start = request:match('^(%l+) (%x+) (%d+) (%d+) (%d+)\n()')
  local r = read(key)
  if not r or r.token ~= token or not of_this_era(r) then return 0 end

  if how == 'failed' then
    r.tries, r.failures, r.retry_at = '0', r.failures + 1, now + math.min(100 * 2 ^ r.failures, 2000)
    write(key, r)
  elseif how == 'unstorable' then
    write(key, discard(r), 0)
  else
    -- Uses the token up, so that this fill can never be applied a second time.
    discard(r)
    r.kind, r.loaded_at, r.fresh_until, r.payload = how, loaded_at, fresh_until, request:sub(start)
    write(key, r, life)
  end
  return 1
end

for i, key in ipairs(KEYS) do reply[i + 2] = fill(key, argument(i)) end
track_keys()
return reply
