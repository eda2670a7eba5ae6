-- Reading and writing a record. record.rs describes the format.
local MOST_HOLDS = 16

local function discard(r)
  r.kind, r.loaded_at, r.fresh_until, r.payload = 'empty', '0', '0', ''
  r.token, r.retry_at, r.tries, r.failures = '-', '0', '0', '0'
  return r
end

local function blank()
  return discard({era = era, epoch = '0', schema = '0', fingerprint = '0', holds = {}})
end

local function of_this_era(r) return r.era == era or ARGV[3] == '1' end

-- The key's record, blank if it has none; nil if the key belongs to another program.
local function read(key)
  local text = redis.pcall('GET', key)
  if not text then return blank() end
  if type(text) ~= 'string' then
    if text.err:find('WRONGTYPE') then return nil end
    error(text)
  end
  local r, holds, start = {text = text, holds = {}}
  r.kind, r.loaded_at, r.fresh_until, r.era, r.epoch, r.schema, r.fingerprint,
  r.token, r.retry_at, r.tries, r.failures, holds, start = text:match(
    '^seawall/1 (%l+) (%d+) (%d+) (%x+) (%x+) (%d+)%.(%x+) (%S+) (%d+) (%d+) (%d+) (%S+)\n()')
  if not start then
    local format = text:match('^seawall/(%d+) ')
    if not format then return nil end
    r = blank()
    r.text, r.other_format = text, format ~= '1'
    return r
  end
  r.payload = text:sub(start)
  -- The Hold rule: whatever was claimed or filled during a hold ends with it.
  for id, ends in holds:gmatch('(%w+)@(%d+)') do
    ends = tonumber(ends)
    if ends > now then r.holds[#r.holds + 1] = {id = id, ends = ends} else discard(r) end
  end
  return r
end

local function remove_hold(r, id)
  for i, hold in ipairs(r.holds) do
    if hold.id == id then return table.remove(r.holds, i) end
  end
end

-- Adds or renews the holds in `list`, whose times are the caller's. As in holds.rs, one too many
-- is folded into the next, where that leaves the smallest gap.
local function add_holds(r, list)
  local holds = r.holds
  for id, ends in list:gmatch('(%x+)@(%d+)') do
    -- Another process may have renewed it since the caller did.
    local known = remove_hold(r, id)
    ends = math.max(ends + ARGV[2], known and known.ends or 0)
    if ends > now then
      local place = #holds + 1
      while place > 1 and holds[place - 1].ends > ends do place = place - 1 end
      table.insert(holds, place, {id = id, ends = ends})
    end
    if #holds > MOST_HOLDS then
      local least = 2
      for i = 3, #holds - 1 do
        if holds[i + 1].ends - holds[i - 1].ends < holds[least + 1].ends - holds[least - 1].ends then least = i end
      end
      table.remove(holds, least)
      holds[least].id = 'x'
    end
  end
end

-- `life` is in milliseconds; nil keeps the key's. A held record lives until its last hold ends.
local function write(key, r, life)
  local holds = '-'
  if #r.holds > 0 then
    local parts = {}
    for i, hold in ipairs(r.holds) do parts[i] = hold.id .. '@' .. hold.ends end
    holds, life = table.concat(parts, ','), r.holds[#r.holds].ends - now
  end
  if life and life <= 0 then return redis.call('DEL', key) end
  local text = 'seawall/1 ' .. r.kind .. ' ' .. r.loaded_at .. ' ' .. r.fresh_until .. ' ' .. r.era .. ' ' ..
    r.epoch .. ' ' .. r.schema .. '.' .. r.fingerprint .. ' ' .. r.token .. ' ' .. r.retry_at .. ' ' ..
    r.tries .. ' ' .. r.failures .. ' ' .. holds .. '\n' .. r.payload
  if life then redis.call('SET', key, text, 'PX', life) else redis.call('SET', key, text, 'KEEPTTL') end
end

-- A write ends the caller's tracking of a key, and only a read starts it again.
local function track(key) redis.call('EXISTS', key) end
