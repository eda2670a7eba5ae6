-- A counter's pending increments: one hash, with no TTL.
--
--   format        1
--   first, last   the numbers of the oldest batch and the newest
--   stream, era   the stream that new batches join, and the era in which it began
--   open          set while the newest batch takes increments
--   due           when the next flush may start
--   cursor        how far the sweep of old counts has come
--   s:N n:N i:N   batch N's stream, and how many keys and increments it has
--   k:N:I d:N:KEY its Ith key, and that key's delta
--   c:KEY t:KEY   a key's count with all that is pending, and when the origin last confirmed it
--
-- A batch never changes once it is taken, and ends only after it has committed. Its stream and
-- number commit with it, so any process may send it, any number of times. After a failover this
-- hash may be an older copy, whose open batch has already been applied. So a new era closes that
-- batch under its old id, and starts a new stream.

-- How long a count with nothing pending is used without asking the origin, and how long it is kept
-- in case the origin cannot be asked.
local TRUST, KEEP = 10000, 600000
-- How long other processes leave a batch to the one that took it.
local LEASE = 1000
local MOST_FIELDS = 200000
-- Lua's numbers are exact below this.
local EXACT = 2 ^ 53

local function get(field) return redis.call('HGET', key, field) end
local function set(...) redis.call('HSET', key, ...) end
local function drop(...) redis.call('HDEL', key, ...) end
local function add(field, by) return redis.call('HINCRBY', key, field, by) end

local format = get('format')
if format and format ~= '1' then return 'the counter is stored in the newer format ' .. format end
local first, last = tonumber(get('first') or 1), tonumber(get('last') or 0)

local function is_pending(name)
  for batch = first, last do
    if get('d:' .. batch .. ':' .. name) then return true end
  end
  return false
end

local function increments()
  local sum = 0
  for batch = first, last do sum = sum + get('i:' .. batch) end
  return sum
end

local function open_batch(new_stream)
  if get('era') ~= era then
    set('format', 1, 'first', first, 'era', era, 'stream', new_stream)
    drop('open')
  end
  if not get('open') then
    last = last + 1
    set('last', last, 'open', 1, 's:' .. last, get('stream'))
  end
end

local actions = {}

-- Arguments: a new stream's id; the least and greatest count; the most keys in a batch; then KEY BY
-- SEED for each increment. SEED is '' at first; then 'ASKED_AT COUNT' from the origin, or 'old' if
-- the origin is away. Result for each: the new count; {now} to ask the origin; or why not.
function actions.add()
  local memory = redis.pcall('INFO', 'memory')
  if era == '0' or type(memory) ~= 'string' then return 'Redis refuses INFO' end
  if memory:find('maxmemory_policy:allkeys') and not memory:find('\nmaxmemory:0\r') then
    return 'Redis may evict any key'
  end
  local least, greatest, most_keys = tonumber(args[3]), tonumber(args[4]), tonumber(args[5])
  local crowded = redis.call('HLEN', key) >= MOST_FIELDS

  local function increment(name, by, seed)
    local count, confirmed, pending = get('c:' .. name), get('t:' .. name), is_pending(name)
    if crowded and not count then return 'full' end
    if not (confirmed and (pending or seed == 'old' or now - confirmed < TRUST)) then
      -- A flush since the origin was asked would have made the count trusted.
      local asked_at, seeded = seed:match('^(%d+) (.+)')
      if not asked_at or now - asked_at >= TRUST then return {now} end
      count, confirmed = pending and count or seeded, now
    end
    local sum = count + by
    if sum < least or sum > greatest then return 'range' end
    if math.abs(sum) >= EXACT or math.abs(count) >= EXACT then return 'inexact' end

    open_batch(args[2])
    local delta = 'd:' .. last .. ':' .. name
    if not get(delta) then
      if tonumber(get('n:' .. last) or 0) >= most_keys then return 'full' end
      set('k:' .. last .. ':' .. add('n:' .. last, 1), name)
    end
    add(delta, by)
    add('i:' .. last, 1)
    set('c:' .. name, string.format('%.0f', sum), 't:' .. name, confirmed)
    return sum
  end

  local results = {}
  for i = 6, #args, 3 do results[#results + 1] = increment(args[i], args[i + 1], args[i + 2]) end
  return results
end

-- Argument: a key. Result: its count and whether any of that is pending, if it has a count.
function actions.get()
  local count = get('c:' .. args[2])
  return count and {count, is_pending(args[2]) and 1 or 0}
end

local function sweep()
  local keep = redis.call('HLEN', key) > MOST_FIELDS / 2 and TRUST or KEEP
  local page = redis.call('HSCAN', key, get('cursor') or 0, 'MATCH', 'c:*', 'COUNT', 1000)
  for i = 1, #page[2], 2 do
    local name = page[2][i]:sub(3)
    if now - (get('t:' .. name) or 0) >= keep and not is_pending(name) then
      drop('c:' .. name, 't:' .. name)
    end
  end
  if page[1] ~= (get('cursor') or '0') then set('cursor', page[1]) end
end

-- Argument: 1 to take the oldest batch out of turn. Result: how many batches and increments there
-- are, and if it is taken, its stream, its number and its deltas.
function actions.take()
  local result = {last - first + 1, increments(), false}
  if not format or (args[2] ~= '1' and now < tonumber(get('due') or 0)) then return result end
  if first > last then
    sweep()
    return result
  end
  if first == last then drop('open') end
  set('due', now + LEASE)
  local deltas = {}
  for i = 1, get('n:' .. first) do
    local name = get('k:' .. first .. ':' .. i)
    deltas[i] = {name, get('d:' .. first .. ':' .. name)}
  end
  result[3] = {get('s:' .. first), first, deltas}
  return result
end

-- Arguments: the stream and number of a batch that has committed; the pause before the next; then
-- KEY COUNT for each of its keys, with '' if it was not applied. Result: the increments left.
actions['end'] = function()
  local ended = first
  if tonumber(args[3]) ~= ended or get('s:' .. ended) ~= args[2] then return increments() end
  if ended == last then drop('open') end
  for i = 1, get('n:' .. ended) do
    local field = 'k:' .. ended .. ':' .. i
    drop(field, 'd:' .. ended .. ':' .. get(field))
  end
  drop('s:' .. ended, 'n:' .. ended, 'i:' .. ended)
  first = ended + 1
  set('first', first, 'due', now + args[4])
  for i = 5, #args, 2 do
    local name, count = args[i], args[i + 1]
    if count == '' then
      drop('t:' .. name)
    else
      set('c:' .. name, count, 't:' .. name, now)
      for batch = first, last do
        redis.pcall('HINCRBY', key, 'c:' .. name, get('d:' .. batch .. ':' .. name) or 0)
      end
    end
  end
  sweep()
  return increments()
end

return actions[args[1]]()
