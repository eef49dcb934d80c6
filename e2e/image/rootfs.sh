#!/usr/bin/env bash
# rootfs.sh BINARY DIRECTORY: lays out all that the image holds. `make image` and the Dockerfile both use it.
set -euo pipefail
binary=$1 root=$2

install -D -m 755 "$binary" "$root/usr/local/bin/penstock"
# Before glibc 2.34 the resolver's modules are loaded at run time, so ldd does not list them.
libraries=$(ldd "$binary" | grep -o '/[^ ]*')
libc=$(grep '/libc\.so' <<<"$libraries")
for library in $libraries "$(dirname "$libc")"/libnss_{dns,files}.so.2 "$(dirname "$libc")/libresolv.so.2"; do
  [ ! -e "$library" ] || install -D -m 755 "$library" "$root$library"
done

# Mozilla's roots where the distribution keeps them apart, so that the build machine's private CAs stay out.
mkdir -p "$root/etc/ssl/certs"
for roots in '/usr/share/ca-certificates/mozilla/*.crt' /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/certs/ca-certificates.crt; do
  mapfile -t files < <(compgen -G "$roots")
  ((${#files[@]} == 0)) || break
done
((${#files[@]})) || { echo "no public CA roots found: install ca-certificates" >&2; exit 1; }
awk 1 "${files[@]}" >"$root/etc/ssl/certs/ca-certificates.crt"

echo 'penstock:x:65532:65532::/:/sbin/nologin' >"$root/etc/passwd"
echo 'penstock:x:65532:' >"$root/etc/group"
echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
chmod -R a+rX "$root"
