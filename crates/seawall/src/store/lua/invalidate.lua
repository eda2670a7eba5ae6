-- Empty each record, its token too, and leave only its holds.
--
-- The script's argument: the id of a hold to end. Per key: the holds to add.
for i, key in ipairs(KEYS) do
  local r = read(key)
  if r then
    local emptied = blank()
    emptied.holds = r.holds
    remove_hold(emptied, ARGV[4])
    add_holds(emptied, argument(i))
    write(key, emptied, 0)
  end
  reply[i + 2] = 1
end
return reply
