-- Reads a stream for a worker. Checking the lock and reading are one step: otherwise a worker that had been
-- replaced could take a message from the middle of its successor's sequence.
-- Returns nil on standby. Otherwise it returns the cursor, the entries, how many pending entries had been trimmed
-- away, and, if there is nothing left to read, the ID of the last entry that the group has had.
local stream, lock = KEYS[1], KEYS[2]
local group, consumer, token, takeover, renews, cursor, count = unpack(ARGV)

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
    if not holder or renews == '1' then
        -- A server out of memory refuses SET as a script's first write, and that is when it most needs draining.
        redis.call('DEL', lock)
        redis.call('SET', lock, token, 'PX', takeover)
    end
    idle = 0
end

if count == '0' then
    return {cursor, {}, 0, false}
end
if cursor ~= '' then
    local pending = redis.call('XAUTOCLAIM', stream, group, consumer, idle, cursor, 'COUNT', count)
    return {pending[1] == '0-0' and '' or pending[1], pending[2], #(pending[3] or {}), false}
end
local new = redis.call('XREADGROUP', 'GROUP', group, consumer, 'COUNT', count, 'STREAMS', stream, '>')
if new then
    return {'', new[1][2], 0, false}
end
for _, fields in ipairs(redis.call('XINFO', 'GROUPS', stream)) do
    local info = {}
    for at = 1, #fields, 2 do
        info[fields[at]] = fields[at + 1]
    end
    if info['name'] == group then
        return {'', {}, 0, info['last-delivered-id']}
    end
end
