-- Append the script's arguments, which are 'key KEY' pairs, as one entry.
redis.call('XADD', stream, 'MAXLEN', '~', 20000, last:match('^%d+') .. '-*', unpack(ARGV, 4, #ARGV - 1))
redis.call('PEXPIRE', stream, MONTH)
reply[3] = 1
return reply
