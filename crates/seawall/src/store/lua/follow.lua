-- Return the stream's last id and some entries after the id in the key's argument.
reply[3] = {last, redis.call('XRANGE', stream, '(' .. argument(1), '+', 'COUNT', 256)}
return reply
