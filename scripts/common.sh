# Sourced by the other scripts: moves to the repository's root and installs what they need.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}

# The Python crate is loaded by an interpreter, and must not link to one.
export PYO3_BUILD_EXTENSION_MODULE=1

die() {
    echo "error: $*" >&2
    exit 1
}

# Runs a command under a heading.
step() {
    printf '\n==> [%dm%02ds] %s\n' $((SECONDS / 60)) $((SECONDS % 60)) "$*" >&2
    "$@"
}

apt_install() {
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    command -v apt-get >/dev/null || die "$1 is missing: install it and run this again"
    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "$1 is missing: as root, run 'apt-get install $1'"
        apt=(sudo "${apt[@]}")
    fi
    step "${apt[@]}" update || echo "warning: some package lists are out of date" >&2
    step "${apt[@]}" install -y --no-install-recommends "$1" ||
        die "could not install $1: install it and run this again"
}

# Installs a program, from the package of the same name, unless it is on PATH.
need() {
    command -v "$1" >/dev/null || apt_install "$1"
}

need_cargo() {
    command -v cargo >/dev/null || die "cargo is missing: install Rust 1.95 or later"
    need g++
}

# Makes .venv match tests/requirements.txt, and puts it first on PATH.
need_python() {
    local installed=.venv/installed-requirements.txt
    if [[ ! -x .venv/bin/pip ]]; then
        need python3
        python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
            die "the tests need Python 3.11 or later, and python3 is $(python3 --version)"
        python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
        step python3 -m venv .venv
    fi
    if ! cmp -s tests/requirements.txt "$installed"; then
        step .venv/bin/pip install --quiet --disable-pip-version-check --no-compile -r tests/requirements.txt
        cp tests/requirements.txt "$installed"
    fi
    export PATH=$PWD/.venv/bin:$PATH
}

# Makes the environment of tests/in_mjlab, after need_python. mjlab needs an older MuJoCo than the
# other tests, so its packages come first there, and .venv supplies the rest, such as torch.
need_mjlab() {
    export MOTIONDECK_MJLAB_ENV=${MOTIONDECK_MJLAB_ENV:-$TARGET_DIR/mjlab}
    local env=$MOTIONDECK_MJLAB_ENV wanted=tests/in_mjlab/requirements.txt
    local site='import site; print(site.getsitepackages()[0])'
    if ! cmp -s $wanted "$env/installed-requirements.txt"; then
        step .venv/bin/python -m venv --without-pip "$env"
    fi
    .venv/bin/python -c "$site" >"$("$env/bin/python" -c "$site")/tests.pth"
    if ! cmp -s $wanted "$env/installed-requirements.txt"; then
        step "$env/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
            --no-deps --no-warn-script-location -r $wanted
        cp $wanted "$env/installed-requirements.txt"
    fi
}

# Puts SeaweedFS's `weed`, the tests' S3 server, on PATH. Without it those tests skip.
need_seaweedfs() {
    local prefix=$TARGET_DIR/seaweedfs
    command -v weed >/dev/null && return
    if [[ ! -x $prefix/bin/weed ]] && command -v micromamba >/dev/null; then
        # 4.18 works too, but takes no write for 15 seconds after its first.
        step micromamba create -q -y -p "$prefix" --override-channels -c conda-forge seaweedfs=4.09 ||
            echo "warning: could not install SeaweedFS" >&2
    fi
    if [[ -x $prefix/bin/weed ]]; then
        export PATH=$PATH:$prefix/bin
    elif [[ ${MOTIONDECK_REQUIRE_TEST_DATA:-} == 1 ]]; then
        die "no S3 server: install micromamba, or put SeaweedFS's weed on PATH"
    else
        echo "SKIPPED: every test on S3. Install micromamba, or put SeaweedFS's weed on PATH" >&2
    fi
}

# Makes `import motiondeck` and pytest use what cargo has built in one of its folders.
use_build() {
    cp --remove-destination "$TARGET_DIR/$1/libmotiondeck_native.so" python/motiondeck/_native.abi3.so
    export PYTHONPATH=$PWD/python MOTIONDECK_BIN=$TARGET_DIR/$1/motiondeck
}

# Says so when the real clips are missing, which `cargo test` would not show.
report_test_data() {
    local data=${MOTIONDECK_TEST_DATA:-$PWD/../shared}
    if [[ -d $data/data ]]; then
        # Cargo runs each crate's tests in that crate's folder, so the path has to be absolute.
        MOTIONDECK_TEST_DATA=$(realpath "$data")
        export MOTIONDECK_TEST_DATA
    elif [[ ${MOTIONDECK_REQUIRE_TEST_DATA:-} == 1 ]]; then
        die "no real clips in $data/data: set MOTIONDECK_TEST_DATA"
    else
        echo "SKIPPED: every test on real clips. There are none in $data/data; see docs/testing.md" >&2
    fi
}
