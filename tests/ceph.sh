# shellcheck shell=bash
# A real Ceph object gateway on loopback, with one monitor and one OSD in memory. Debian's packages
# are unpacked under target/, and nothing is installed. Sourced by tests/servers.sh.

# unpack_ceph FOLDER
unpack_ceph() {
    local deb
    [ -e "$1/unpacked" ] && return
    mkdir -p "$1/debs"
    (cd "$1/debs" && apt-get install --simulate --no-install-recommends radosgw ceph-mon ceph-osd |
        awk '/^Inst/ { print $2 }' | xargs apt-get download -qq 2>/dev/null)
    for deb in "$1"/debs/*.deb; do dpkg-deb --extract "$deb" "$1"; done
    rm -r "$1/debs"
    touch "$1/unpacked"
}

# start_ceph UNPACKED SCRATCH
start_ceph() {
    local root=$1 dir=$2 port monitor_port first_port last_port fsid
    local lib
    lib="$root/usr/lib/$(uname -m)-linux-gnu"
    local in_ceph=(env PATH="$root/usr/bin:$PATH" CEPH_CONF="$dir/ceph.conf"
        LD_LIBRARY_PATH="$lib:$lib/ceph:$root/usr/lib:$root/lib/${lib##*/}"
        PYTHONPATH="$root/usr/lib/python3/dist-packages")
    unpack_ceph "$root"
    take_port port
    take_port monitor_port
    take_port first_port
    for _ in {1..16}; do take_port last_port; done
    fsid=$(</proc/sys/kernel/random/uuid)
    local monitor="[v2:127.0.0.1:$monitor_port]"

    mkdir -p "$dir/mon" "$dir/osd"
    cat >"$dir/ceph.conf" <<END
[global]
fsid = $fsid
mon host = $monitor
public addr = 127.0.0.1
cluster addr = 127.0.0.1
ms bind port min = $first_port
ms bind port max = $last_port
ms bind msgr1 = false
auth cluster required = none
auth service required = none
auth client required = none
# Without keys there is no secure mode, and clients would wait for ever.
ms mon client mode = crc
run dir = $dir
crash dir = $dir
log file = $dir/\$name.log
mon cluster log file = $dir/cluster.log
admin socket =
plugin dir = $lib/ceph
erasure code dir = $lib/ceph/erasure-code
osd class dir = $lib/rados-classes
mon data = $dir/mon
mon data avail crit = 0
osd data = $dir/osd
osd objectstore = memstore
osd pool default size = 1
osd pool default pg num = 1
osd pool default pgp num = 1
osd crush chooseleaf type = 0
rgw data = $dir
rgw frontends = beast endpoint=127.0.0.1:$port
rgw thread pool size = 32
END
    step ceph "${in_ceph[@]}" monmaptool --create --addv a "$monitor" --fsid "$fsid" "$dir/monmap"
    step ceph "${in_ceph[@]}" ceph-mon --mkfs -i a --monmap "$dir/monmap"
    launch ceph-mon "${in_ceph[@]}" ceph-mon -f -i a
    step ceph "${in_ceph[@]}" /usr/bin/python3 "$root/usr/bin/ceph" osd create
    step ceph "${in_ceph[@]}" ceph-osd -i 0 --mkfs
    launch ceph-osd "${in_ceph[@]}" ceph-osd -f -i 0
    step ceph "${in_ceph[@]}" radosgw-admin user create --uid tus --display-name tus \
        --access-key "$AWS_ACCESS_KEY_ID" --secret "$AWS_SECRET_ACCESS_KEY"
    launch ceph "${in_ceph[@]}" radosgw -f
    offer_s3 ceph "$port"
}
