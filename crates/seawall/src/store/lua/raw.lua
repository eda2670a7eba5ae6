-- Call the body of a tool's script with its one key and its own arguments.
local args = {}
for i = 4, #ARGV - 1 do args[i - 3] = ARGV[i] end
reply[3] = body(KEYS[1], args) or false
return reply
