# shellcheck shell=bash
# Messages and package installation, for every script.

say() {
    echo "${0##*/}: $*" >&2
}

die() {
    say "$@"
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Installs Debian or Ubuntu packages, saying so first.
apt_install() {
    (($#)) || return 0
    has apt-get || die "install these, or their equivalents, and run again: $*"
    ((EUID == 0)) || has sudo || die "as root, run: apt-get install $*"
    say "installing with apt-get: $*"
    as_root apt-get update -qq >&2
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "$@" >&2
}

# Installs PACKAGE=VERSION from conda-forge into a folder of its own, unless it is there, saying so first.
conda_install() (
    local package=$1 prefix=$2 conda
    mkdir -p "${prefix%/*}" || exit
    exec 9>"$prefix.lock"
    flock 9
    # An install that was interrupted has no record of the package.
    ! compgen -G "$prefix/conda-meta/${package/=/-}-*.json" >/dev/null || exit 0
    conda=$(command -v micromamba mamba conda | head -n 1) || true
    [[ -n $conda ]] || die "install micromamba or conda, to get $package from conda-forge"
    say "installing $package from conda-forge into $prefix"
    rm -rf "$prefix"
    "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$package" >&2
)

# Installs the package of each COMMAND:PACKAGE pair whose command is missing.
need_commands() {
    local pair missing=()
    for pair; do
        has "${pair%%:*}" || missing+=("${pair#*:}")
    done
    ((${#missing[@]} == 0)) || apt_install "${missing[@]}"
}

# librdkafka is compiled from C, against OpenSSL and zlib.
need_build_tools() {
    has cargo || die "Rust is missing: install it from https://rustup.rs"
    need_commands cc:build-essential c++:build-essential make:make pkg-config:pkg-config
    has apt-get || return 0
    pkg-config --exists openssl zlib libcurl || apt_install libssl-dev zlib1g-dev libcurl4-openssl-dev
}

# Starts the four servers in a new stack and exports their addresses. Pair it with `trap end_stack EXIT`.
begin_stack() {
    own_stack=$(mktemp -d /tmp/outboxd-stack.XXXXXX)
    export OUTBOXD_STACK=$own_stack
    scripts/stack up
    local exports
    exports=$(scripts/stack env)
    eval "$exports"
}

end_stack() {
    [[ -z ${own_stack:-} ]] || OUTBOXD_STACK=$own_stack scripts/stack down
}
