#!/bin/bash
# Stands in for the script of that name in WAA's image. It boots the small Linux guest with that image's devices, disk
# and firmware, and reads the same variables.
set -eu
ip address replace 20.20.20.21/32 dev lo
touch /storage/windows.mac
cpu="${CPU_MODEL:-max,migratable=no},${CPU_FLAGS:-+invtsc}"
# shellcheck disable=SC2086
exec qemu-system-x86_64 -nodefaults -accel tcg -cpu "${cpu/max/qemu64}" -smp "$CPU_CORES" -m "$RAM_SIZE" \
    -machine q35,smm=off,graphics=off,vmport=off,hpet=off -display none -vga virtio -rtc base=localtime \
    -device qemu-xhci -device usb-tablet -serial stdio \
    -netdev user,id=net,net=10.0.3.0/24,restrict=on,hostfwd=tcp::5000-:5000 -device virtio-net-pci,netdev=net,romfile= \
    -drive file=/storage/data.img,format=raw,id=data,cache=none,aio=native,discard=on,detect-zeroes=on,if=none \
    -object iothread,id=io -device virtio-scsi-pci,id=bus,iothread=io -device scsi-hd,drive=data,bus=bus.0 \
    -drive file=/storage/windows.rom,if=pflash,unit=0,format=raw,readonly=on \
    -drive file=/storage/windows.vars,if=pflash,unit=1,format=raw \
    -kernel /guest/kernel -initrd /guest/initrd -append "console=ttyS0 quiet" $ARGUMENTS </dev/null
