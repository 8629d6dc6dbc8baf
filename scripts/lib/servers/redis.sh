# shellcheck shell=bash disable=SC2154  # scripts/stack sets $stack
# Redis, and Redis Sentinel, which is told what to watch with `scripts/stack configure sentinel`.

redis_server=${REDIS_SERVER:-redis-server}

redis_packages() {
    has "$redis_server" || echo redis-server
}

# Takes the service, and the name of its port if that is another.
write_redis_config() {
    cat >server.conf <<END
bind 127.0.0.1
port $(port "${2:-$1}")
dir "$PWD"
$(settings "$1")
END
}

redis_start() {
    write_redis_config redis
    spawn redis "$redis_server" "$PWD/server.conf"
}

# The port opens before the data is loaded, and a PING may need TLS or a password.
redis_ready() {
    grep -q 'Ready to accept connections' "$stack/redis.log"
}

sentinel_packages() {
    redis_packages
}

sentinel_start() {
    write_redis_config sentinel
    spawn sentinel "$redis_server" "$PWD/server.conf" --sentinel
}

sentinel_ready() {
    grep -q 'Sentinel ID is' "$stack/sentinel.log"
}

# WAITAOF came with Redis 7.2, which Debian 12 and Ubuntu 24.04 do not have.
redis8_version=8.8.0
redis8_home=${XDG_CACHE_HOME:-$HOME/.cache}/outboxd/redis-$redis8_version
redis8_server=${REDIS8_SERVER:-$redis8_home/bin/redis-server}

redis8_packages() { :; }

fetch_redis8() {
    [[ -n ${REDIS8_SERVER:-} ]] || conda_install "redis-server=$redis8_version" "$redis8_home"
}

redis8_start() {
    write_redis_config redis8 redis
    spawn redis8 "$redis8_server" "$PWD/server.conf"
}

redis8_ready() {
    grep -q 'Ready to accept connections' "$stack/redis8.log"
}
