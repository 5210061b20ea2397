#!/usr/bin/env bash
# boot.sh PACKAGE.deb [slurm | upgrade RELEASED.deb]: tries the package under real systemd, or Slurm, or as an upgrade,
# in a QEMU guest that has no network.
# Needs root, debootstrap and qemu-system-x86, on Debian. The guest's system is kept in build/guest for the next run.
set -euo pipefail
package=$1 here=$(dirname "$0") work=build/guest check=check.sh more='' machine=(-smp 2)
if [ "${2-}" = slurm ]; then
    work=build/guest/slurm check=slurm.sh more=,munge,slurmctld,slurmd,slurm-client
    # The guest's clock counts instructions, or a busy host would run the prolog past its time limit.
    machine=(-smp 1 -icount 'shift=1,sleep=off' -rtc clock=vm)
elif [ "${2-}" = upgrade ]; then
    check=upgrade.sh
fi
root=$work/root

if [ ! -e $root/vmlinuz ]; then
    rm -rf $root && mkdir -p $work
    # debootstrap does not resolve virtual packages, so dbus, which libpam-systemd needs as one, is named.
    # shellcheck disable=SC1091
    debootstrap --include=systemd-sysv,dbus,dbus-user-session,libpam-systemd,udev,procps,python3,linux-image-cloud-amd64$more \
        "$(. /etc/os-release && echo "$VERSION_CODENAME")" $root ${MIRROR:+"$MIRROR"}
fi

rm -rf $root/opt/check $work/old && mkdir -p $root/opt/check $work/old/{DEBIAN,etc/gpuwho,usr/bin,lib/systemd/system}
cp "$package" $root/opt/check/new.deb
cp "$here/$check" $root/opt/check/check.sh && cp "$here/steps.sh" "$here/../support/sim_job.py" $root/opt/check/
[ $check != upgrade.sh ] || { cp "$3" $root/opt/check/released.deb && cp "$here/upgrade_history.py" $root/opt/check/; }

# A stand-in for 0.1.2: its files, its conffile and its enabled timer.
printf 'Package: gpuwho\nVersion: 0.1.2\nArchitecture: amd64\nMaintainer: none\nDescription: stand-in\n' >$work/old/DEBIAN/control
echo /etc/gpuwho/ignore.conf >$work/old/DEBIAN/conffiles
echo '# rules' >$work/old/etc/gpuwho/ignore.conf
printf '#!/bin/sh\necho gpuwho 0.1.2\n' >$work/old/usr/bin/gpuwho
printf '#!/bin/sh\nsystemctl daemon-reload; systemctl enable --now gpuwho-collect.timer gpuwho-accounting.service\n' >$work/old/DEBIAN/postinst
chmod 755 $work/old/usr/bin/gpuwho $work/old/DEBIAN/postinst
cp systemd/gpuwho-collect.timer $work/old/lib/systemd/system/
for unit in accounting collect; do
    printf '[Service]\nType=oneshot\nExecStart=/usr/bin/gpuwho\n[Install]\nWantedBy=multi-user.target\n' \
        >$work/old/lib/systemd/system/gpuwho-$unit.service
done
dpkg-deb --root-owner-group --build $work/old $root/opt/check/old.deb >/dev/null

mkdir -p $root/etc/systemd/system.conf.d
printf '[Manager]\nDefaultEnvironment=GPUWHO_SIM_SCENARIO=/opt/check/scenario\n' >$root/etc/systemd/system.conf.d/simulator.conf
cat >$root/etc/systemd/system/check.service <<UNIT
[Unit]
After=multi-user.target
[Service]
ExecStart=/bin/bash /opt/check/check.sh
StandardOutput=tty
TTYPath=/dev/ttyS0
UNIT
ln -sf ../check.service $root/etc/systemd/system/multi-user.target.wants/
ln -sf /dev/null $root/etc/systemd/system/serial-getty@ttyS0.service

rm -f $work/disk && mke2fs -q -t ext4 -d $root $work/disk 2G
# With addresses that change, QEMU would translate each program anew at every start.
kernel='root=/dev/vda rw console=ttyS0 quiet systemd.show_status=0 norandmaps mitigations=off'
timeout 2400 qemu-system-x86_64 -accel tcg -cpu Nehalem "${machine[@]}" -m 1536 -nic none -nographic \
    -kernel $root/vmlinuz -initrd $root/initrd.img -append "$kernel" \
    -drive file=$work/disk,format=raw,if=virtio </dev/null | tee $work/console
grep -q 'ALL CHECKS PASSED' $work/console
