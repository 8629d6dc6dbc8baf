# shellcheck shell=bash disable=SC2154  # scripts/stack sets $stack
# RabbitMQ, with an Erlang port mapper and cookie of its own.

# The wrappers on PATH switch to the rabbitmq user and to the system-wide node.
rabbitmq_bin=${RABBITMQ_BIN:-/usr/lib/rabbitmq/bin}

rabbitmq_packages() {
    [[ -x $rabbitmq_bin/rabbitmq-server ]] || echo rabbitmq-server
}

export_rabbitmq_env() {
    local home=$stack/rabbitmq
    # Another version may have its own Erlang beside it.
    PATH=$rabbitmq_bin:$PATH
    ERL_EPMD_PORT=$(port epmd)
    RABBITMQ_DIST_PORT=$(port rabbitmq-dist)
    # Without the +sbwt flags, idle schedulers spin.
    export ERL_EPMD_PORT RABBITMQ_DIST_PORT HOME=$home LC_ALL=C.UTF-8 ERL_EPMD_ADDRESS=127.0.0.1 \
        ERL_AFLAGS='+sbwt none +sbwtdcpu none +sbwtdio none -kernel inet_dist_use_interface {127,0,0,1}' \
        RABBITMQ_NODENAME=outboxd@localhost RABBITMQ_MNESIA_BASE=$home/data \
        RABBITMQ_LOG_BASE=$home RABBITMQ_LOGS=- RABBITMQ_CONF_ENV_FILE=$home/env.conf \
        RABBITMQ_CONFIG_FILE=$home/rabbitmq.conf RABBITMQ_ADVANCED_CONFIG_FILE=$home/advanced.config \
        RABBITMQ_ENABLED_PLUGINS_FILE=$home/plugins
}

rabbitmq_start() {
    export_rabbitmq_env
    [[ -f plugins ]] || echo '[].' >plugins
    cat >rabbitmq.conf <<END
listeners.tcp.1 = 127.0.0.1:$(port rabbitmq)
$(settings rabbitmq)
END
    # Left to itself, Erlang starts an epmd that nothing ever stops.
    live_pid epmd >/dev/null || spawn epmd epmd
    until listening "$ERL_EPMD_PORT"; do
        live_pid epmd >/dev/null || die "epmd did not start: its log is $stack/epmd.log"
        sleep 0.05
    done
    # This variable makes the start script replace itself with the server, which can then be signalled.
    spawn rabbitmq env RUNNING_UNDER_SYSTEMD=true "$rabbitmq_bin/rabbitmq-server"
}

rabbitmq_ready() {
    grep -q 'Server startup complete' "$stack/rabbitmq.log"
}

driver_rabbitmqctl() {
    live_pid epmd >/dev/null || die "rabbitmq is not running: run scripts/stack up rabbitmq"
    export_rabbitmq_env
    "$rabbitmq_bin/rabbitmqctl" "$@"
}
