#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# The guest's first process. The host has put the job in /.job, and reads the
# command's output and status from there.

export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin
set -e

# shellcheck source=/dev/null
. /.job/mounts
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
echo 7 >/proc/sys/kernel/printk
# Brings the loopback interface up (SIOCSIFFLAGS).
perl -e 'socket(S, 2, 2, 0) and ioctl(S, 0x8914, $r = pack("a16sx22", "lo", 1))'

mkfifo /run/stdin /run/stdout /run/stderr
cat /dev/vport*p1 >/run/stdin &
cat /run/stdout >/.job/stdout &
stdout=$!
cat /run/stderr >/.job/stderr &
stderr=$!

status=0
setsid -w sh /.job/command </run/stdin >/run/stdout 2>/run/stderr || status=$?

# What the command left running may hold its output open.
killall5 -9 -o $stdout -o $stderr || true
wait $stdout $stderr
sync
echo $status >/.job/status
echo b >/proc/sysrq-trigger
