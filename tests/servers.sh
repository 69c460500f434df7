# shellcheck shell=bash
# Installs the servers that tests and benchmarks run against under target/, starts them on loopback
# and stops them on exit. Sourced from the project's root.

tools="${CARGO_TARGET_DIR:-$PWD/target}/servers"
scratch=$(mktemp -d -t tuslock-servers.XXXXXX)
pids=()
skip_flags=()
skipped=()
mkdir -p "$tools"

# Nothing may find real credentials, or call home.
unset "${!AWS_@}" "${!AZURE_@}" "${!TUSLOCK_TEST_@}" TUSLOCK_STORE TUSLOCK_CONFIG
export AWS_EC2_METADATA_DISABLED=true AWS_REGION=us-east-1
export AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null
# Dummy keys, in the form that Garage insists on.
export AWS_ACCESS_KEY_ID=GK000000000000000000000001
export AWS_SECRET_ACCESS_KEY=5ec2e70000000000000000000000000000000000000000000000000000000001
export NO_PROXY="127.0.0.1${NO_PROXY:+,$NO_PROXY}"

stop_servers() {
    if ((${#pids[@]})); then
        kill -KILL "${pids[@]}" 2>/dev/null || true
        wait "${pids[@]}" 2>/dev/null || true
    fi
    rm -rf "$scratch"
}
trap stop_servers EXIT

# shellcheck source=tests/ceph.sh
source tests/ceph.sh

has() { command -v "$1" >/dev/null; }

# skip SUITE WHAT: leaves out the tests with SUITE in their name, for lack of WHAT.
skip() {
    if [ "${CI:-}" = true ]; then
        echo "error: the $1 suite needs $2, and CI skips nothing" >&2
        exit 1
    fi
    skip_flags+=(--skip "$1")
    skipped+=("$1 (needs $2)")
}

report_skipped() {
    for suite in "${skipped[@]}"; do echo "SKIPPED: $suite" >&2; done
}

# Below the range of outgoing ports, so that no client takes one before its server does.
next_port=$((20000 + RANDOM % 100 * 100))
take_port() {
    while ((++next_port)) && (: <"/dev/tcp/127.0.0.1/$next_port") 2>/dev/null; do :; done
    printf -v "$1" %d "$next_port"
}

# launch NAME COMMAND...
launch() {
    "${@:2}" >"$scratch/$1.log" 2>&1 </dev/null &
    pids+=($!)
}

# await NAME COMMAND...: until the command succeeds.
await() {
    for _ in {1..300}; do
        "${@:2}" >/dev/null 2>&1 && return
        sleep 0.2
    done
    echo "error: $1 did not start" >&2
    tail -n 20 "$scratch/$1.log" >&2
    exit 1
}

# step NAME COMMAND...: one step of starting a server, which must succeed.
step() {
    timeout 180 "${@:2}" >>"$scratch/$1-steps.log" 2>&1 </dev/null && return
    echo "error: $1 did not start" >&2
    tail -n 20 "$scratch/$1-steps.log" >&2
    exit 1
}

# conda_install FOLDER PACKAGE...
conda_install() {
    [ -e "$tools/$1/installed" ] && return
    rm -rf "${tools:?}/$1"
    micromamba create --quiet --yes --prefix "$tools/$1" --override-channels --channel conda-forge "${@:2}"
    touch "$tools/$1/installed"
}

s3_request() {
    curl --silent --fail --max-time 10 --aws-sigv4 "aws:amz:$AWS_REGION:s3" \
        --header "x-amz-content-sha256: UNSIGNED-PAYLOAD" \
        --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" "$@"
}

# offer_s3 NAME PORT: waits until the bucket takes a write, and tells the tests.
offer_s3() {
    local url="http://127.0.0.1:$2"
    await "$1" s3_request --request PUT "$url/tuslock"
    await "$1" s3_request --request PUT --data ready "$url/tuslock/ready"
    export "TUSLOCK_TEST_${1^^}=$url"
}

# launch_minio NAME PORT CERTIFICATES
launch_minio() {
    launch "$1" env MINIO_UPDATE=off MINIO_BROWSER=off MINIO_CALLHOME_ENABLE=off \
        MINIO_ROOT_USER="$AWS_ACCESS_KEY_ID" MINIO_ROOT_PASSWORD="$AWS_SECRET_ACCESS_KEY" \
        "$tools/s3/bin/minio" server --address "127.0.0.1:$2" --certs-dir "$3" --quiet "$scratch/$1"
}

start_minio() {
    local port
    take_port port
    launch_minio minio "$port" "$scratch/no-certificates"
    offer_s3 minio "$port"
}

start_seaweedfs() {
    local dir="$scratch/seaweedfs" flags=() part port grpc
    mkdir "$dir"
    cat >"$dir/s3.json" <<JSON
{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List", "Tagging"],
  "credentials": [{"accessKey": "$AWS_ACCESS_KEY_ID", "secretKey": "$AWS_SECRET_ACCESS_KEY"}]}]}
JSON
    for part in master volume filer s3; do
        take_port grpc
        take_port port
        flags+=("-$part.port=$port" "-$part.port.grpc=$grpc")
    done
    launch seaweedfs "$tools/s3/bin/weed" server -dir="$dir" -ip=127.0.0.1 -ip.bind=127.0.0.1 \
        -master.telemetry=false -filer -s3 -s3.port.iceberg=0 -s3.config="$dir/s3.json" \
        -master.volumeSizeLimitMB=64 -volume.max=100 -volume.preStopSeconds=0 \
        -filer.localSocket="$dir/filer.sock" -s3.localSocket="$dir/s3.sock" "${flags[@]}"
    offer_s3 seaweedfs "$port"
}

start_garage() {
    local dir="$scratch/garage" port rpc
    local garage=("$tools/s3/bin/garage" --config "$dir/garage.toml")
    take_port port
    take_port rpc
    mkdir "$dir"
    cat >"$dir/garage.toml" <<TOML
metadata_dir = "$dir/meta"
data_dir = "$dir/data"
db_engine = "sqlite"
replication_factor = 1
rpc_bind_addr = "127.0.0.1:$rpc"
rpc_public_addr = "127.0.0.1:$rpc"
rpc_secret = "$AWS_SECRET_ACCESS_KEY"

[s3_api]
s3_region = "$AWS_REGION"
api_bind_addr = "127.0.0.1:$port"
TOML
    launch garage "${garage[@]}" server
    await garage "${garage[@]}" status
    await garage "${garage[@]}" layout assign --zone test --capacity 1G "$("${garage[@]}" node id --quiet | cut -c1-16)"
    await garage "${garage[@]}" layout apply --version 1
    await garage "${garage[@]}" key import --yes "$AWS_ACCESS_KEY_ID" "$AWS_SECRET_ACCESS_KEY"
    await garage "${garage[@]}" key allow --create-bucket "$AWS_ACCESS_KEY_ID"
    offer_s3 garage "$port"
}

# launch_azurite NAME PORT FLAG...
launch_azurite() {
    local azurite="$tools/npm/node_modules/.bin/azurite-blob"
    [ -x "$azurite" ] || npm install --silent --no-audit --no-fund --prefix "$tools/npm" azurite@3.35
    # Every 10 minutes, Azurite's garbage collector blocks all requests, for longer than a lease
    # lasts if many blobs were deleted. No flag turns it off, so we make its interval 10 days.
    local constants="$tools/npm/node_modules/azurite/dist/src/blob/utils/constants.js"
    sed -i 's/^\(exports.DEFAULT_GC_INTERVAL_MS = 10\) \* 60 \* 1000;/\1 * 86400000;/' "$constants"
    export AZURE_STORAGE_ACCOUNT=tuslock AZURE_STORAGE_KEY=c2VjcmV0LW9mLW5vLXZhbHVl
    launch "$1" env AZURITE_ACCOUNTS="$AZURE_STORAGE_ACCOUNT:$AZURE_STORAGE_KEY" "$azurite" \
        --blobHost 127.0.0.1 --blobPort "$2" --inMemoryPersistence --disableTelemetry \
        --skipApiVersionCheck --silent "${@:3}"
}

start_azurite() {
    local port
    take_port port
    launch_azurite azurite "$port"
    await azurite curl --silent --max-time 10 "http://127.0.0.1:$port"
    export TUSLOCK_TEST_AZURITE="http://127.0.0.1:$port/$AZURE_STORAGE_ACCOUNT"
}

# A private CA, and its certificate for 127.0.0.1 under the names that MinIO looks for.
make_certificates() {
    local dir="$scratch/tls"
    local request=(openssl req -x509 -newkey rsa:2048 -nodes -days 2)
    mkdir "$dir"
    step tls "${request[@]}" -subj /CN=test-ca -keyout "$dir/ca.key" -out "$dir/ca.pem"
    step tls "${request[@]}" -subj /CN=other-ca -keyout "$dir/other-ca.key" -out "$dir/other-ca.pem"
    step tls "${request[@]}" -subj /CN=127.0.0.1 -CA "$dir/ca.pem" -CAkey "$dir/ca.key" \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE \
        -keyout "$dir/private.key" -out "$dir/public.crt"
    export TUSLOCK_TEST_TLS="$dir"
}

start_minio_over_tls() {
    local port
    take_port port
    launch_minio minio-tls "$port" "$scratch/tls"
    export TUSLOCK_TEST_MINIO_TLS="https://127.0.0.1:$port"
    await minio-tls s3_request --cacert "$scratch/tls/ca.pem" --request PUT "$TUSLOCK_TEST_MINIO_TLS/tuslock"
}

# It checks a token's times and audience, though not its signature.
start_azurite_over_tls() {
    local port
    take_port port
    launch_azurite azurite-tls "$port" --oauth basic --cert "$scratch/tls/public.crt" --key "$scratch/tls/private.key"
    export TUSLOCK_TEST_AZURITE_TLS="https://127.0.0.1:$port/$AZURE_STORAGE_ACCOUNT"
    await azurite-tls curl --silent --max-time 10 --cacert "$scratch/tls/ca.pem" "https://127.0.0.1:$port"
}

start_servers() {
    local server
    if has micromamba || [ -e "$tools/s3/installed" ]; then
        conda_install s3 minio-server minio-client 'seaweedfs>=4.18' garage
        export TUSLOCK_TEST_MC="$tools/s3/bin/mc"
        start_minio
        start_seaweedfs
        start_garage
    else
        for server in minio seaweedfs garage; do skip "$server" micromamba; done
    fi
    if has npm; then start_azurite; else skip azurite npm; fi
}

# The servers that only the tests need, after start_servers.
start_test_servers() {
    if has apt-get; then start_ceph "$tools/ceph" "$scratch/ceph"; else skip ceph Debian; fi
    if ! has openssl; then
        skip over_tls openssl
        return
    fi
    make_certificates
    if [ -n "${TUSLOCK_TEST_MINIO:-}" ]; then start_minio_over_tls; fi
    if [ -n "${TUSLOCK_TEST_AZURITE:-}" ]; then start_azurite_over_tls; fi
}

# provide PROGRAM PACKAGE...: where PROGRAM is missing, puts conda-forge's build on the path.
provide() {
    if has "$1" || ! has micromamba; then return; fi
    conda_install "conda-$1" "${@:2}"
    export PATH="$PATH:$tools/conda-$1/bin"
}

# conda-forge has none. Debian has it in the server's package, which would start a service.
provide_promtool() {
    if has promtool || ! has apt-get; then return; fi
    local unpacked="$tools/prometheus"
    if [ ! -x "$unpacked/usr/bin/promtool" ]; then
        mkdir -p "$unpacked"
        (cd "$unpacked" && apt-get download -qq prometheus && dpkg-deb --extract prometheus_*.deb .)
    fi
    export PATH="$PATH:$unpacked/usr/bin"
}

# All that the tests need and that can be installed without root.
provide_tools() {
    provide npm nodejs
    provide javac openjdk
    provide mvn maven
    provide go go
    provide python3 python
    provide openssl openssl
    provide strace strace
    provide tmux tmux
    provide_promtool
    compgen -G '/usr/lib/*/faketime/libfaketimeMT.so.1' >/dev/null || provide libfaketime libfaketime
}

install_tuspy() {
    local wanted=tests/peers/tuspy/requirements.txt
    cmp --silent "$wanted" "$tools/tuspy/installed" && return
    python3 -m venv "$tools/tuspy"
    "$tools/tuspy/bin/pip" install --quiet --disable-pip-version-check --requirement "$wanted"
    cp "$wanted" "$tools/tuspy/installed"
}

# The commands that tuslock prints for a repair on S3 use it.
install_aws_cli() {
    [ -x "$tools/aws/bin/aws" ] && return
    python3 -m venv "$tools/aws"
    "$tools/aws/bin/pip" install --quiet --disable-pip-version-check awscli==1.46.3
}

install_js_peers() {
    local wanted=tests/peers/js/package.json
    cmp --silent "$wanted" "$tools/js/installed" && return
    mkdir -p "$tools/js"
    cp "$wanted" "$tools/js/package.json"
    npm install --silent --no-audit --no-fund --include=dev --prefix "$tools/js"
    cp "$wanted" "$tools/js/installed"
}

# The tests start and kill the peers themselves.
prepare_peers() {
    local java="$tools/java"
    if has mvn && has javac; then
        if [ ! "$java/lib" -nt tests/peers/java/pom.xml ]; then
            rm -rf "$java"
            mvn --quiet --batch-mode --file tests/peers/java/pom.xml dependency:copy-dependencies \
                -DoutputDirectory="$java/lib" -Dmdep.copyPom=false -DmarkersDirectory="$java/markers"
        fi
        javac -Xlint:all -Werror -classpath "$java/lib/*" -d "$java/classes" tests/peers/java/Peer.java
        export TUSLOCK_TEST_JAVA="$java/classes:$java/lib/*"
    else
        skip java_peer "mvn and javac"
    fi
    if has micromamba || [ -e "$tools/nginx/installed" ]; then
        conda_install nginx nginx
        export TUSLOCK_TEST_NGINX="$tools/nginx/sbin/nginx"
    else
        skip nginx micromamba
    fi
    if [ -x "$tools/go/1.x/tusd" ] || has go; then
        [ -x "$tools/go/tusd" ] || GOBIN="$tools/go" go install github.com/tus/tusd/v2/cmd/tusd@v2.9.1
        [ -x "$tools/go/1.x/tusd" ] || GOBIN="$tools/go/1.x" go install github.com/tus/tusd/cmd/tusd@v1.13.0
        export TUSLOCK_TEST_TUSD="$tools/go/tusd" TUSLOCK_TEST_TUSD_1="$tools/go/1.x/tusd"
    else
        skip tusd_peer go
    fi
    if python3 -c 'import ensurepip' 2>/dev/null; then
        install_tuspy
        install_aws_cli
        export TUSLOCK_TEST_TUSPY="$tools/tuspy/bin/python" TUSLOCK_TEST_AWS_CLI="$tools/aws/bin"
    else
        skip tuspy_peer "python3 with venv"
        skip aws_cli "python3 with venv"
    fi
    if has npm; then
        install_js_peers
        export TUSLOCK_TEST_JS="$tools/js/node_modules"
    else
        skip js_client npm
        skip node_peer npm
    fi
}
