-- End each record's freshness and void its token, but keep its value as a stale copy.
for i, key in ipairs(KEYS) do
  local r = read(key)
  if r and r.kind ~= 'empty' and r.kind ~= 'absent' then
    r.token, r.fresh_until = '-', math.min(tonumber(r.fresh_until), now)
    write(key, r)
  elseif r then
    write(key, discard(r), 0)
  end
  reply[i + 2] = 1
end
return reply
