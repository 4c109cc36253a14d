#!/bin/sh
# Usage: sandbox.sh PROGRAMS BUILT TEST [ARG...]
#
# Furnishes the new mount, network and PID namespaces that the whole test run
# lives in, then becomes TEST. PROGRAMS is trees from fetch-test-programs, joined
# by colons, of which the first wins. BUILT is the directory of our own binaries.
set -eu
[ $$ = 1 ] || { echo "$0: not in a PID namespace of its own" >&2; exit 1; }
programs=$1 built=$2
shift 2
umask 022

mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/bin
flock "$built" install -m 755 "$built"/* /run/bin # another run may be building

# The packages' stock /etc, and what installing them would have added to it.
mkdir /run/etc /run/layers
layers=/usr
while [ -n "$programs" ]; do
	tree=${programs##*:}
	cp -R --remove-destination "$tree/etc/." /run/etc
	ln -s "$tree" /run/layers # the list of layers may take only 255 bytes
	layers=/run/layers/${tree##*/}/usr:$layers
	programs=${programs%"$tree"}
	programs=${programs%:}
done
cat >/run/etc/passwd <<END
root:x:0:0::/root:/bin/sh
dhcpcd:x:100:65534::/usr/lib/dhcpcd:/bin/false
messagebus:x:101:101::/:/bin/false
systemd-network:x:102:102::/:/bin/false
nobody:x:65534:65534::/:/bin/false
END
cat >/run/etc/group <<END
root:x:0:
messagebus:x:101:
systemd-network:x:102:
netdev:x:103:
nogroup:x:65534:
END
: >/run/etc/fstab # dhclient-script reads it
echo "127.0.0.1 localhost" >/run/etc/hosts
echo "nameserver 198.51.100.53" >/run/etc/resolv.conf # inside each test's lab

mount -t overlay -o "ro,nosuid,lowerdir=$layers" overlay /usr
mount --bind /run/etc /etc

exec env -i PATH=/run/bin:/usr/sbin:/usr/bin TMPDIR=/run GORACE=atexit_sleep_ms=0 GWAGENT_TEST_SANDBOX=1 "$@"
