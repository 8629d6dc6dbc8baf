-- Reads a stream for a worker. Checking the lock and reading are one step: otherwise a worker that had been
-- replaced could take a message from the middle of its successor's sequence.
-- Returns nil on standby, or {cursor, entries, how many pending entries had been trimmed away}.
local stream, lock = KEYS[1], KEYS[2]
local group, token, takeover, cursor, count = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]

-- Unordered workers have no token, and take over only what has lain idle.
local idle = takeover
if token ~= '' then
    local holder = redis.call('GET', lock)
    if holder and holder ~= token then
        return false
    end
    if not holder then
        cursor = '0-0'
    end
    -- A server out of memory refuses SET as a script's first write, and that is when it most needs draining.
    redis.call('DEL', lock)
    redis.call('SET', lock, token, 'PX', takeover)
    idle = 0
end

if count == '0' then
    return {cursor, {}, 0}
end
-- Every worker reads under one consumer name, so that dead ones leave nothing behind.
if cursor ~= '' then
    local pending = redis.call('XAUTOCLAIM', stream, group, 'outboxd', idle, cursor, 'COUNT', count)
    return {pending[1] == '0-0' and '' or pending[1], pending[2], #(pending[3] or {})}
end
local new = redis.call('XREADGROUP', 'GROUP', group, 'outboxd', 'COUNT', count, 'STREAMS', stream, '>')
return {'', new and new[1][2] or {}, 0}
