# SPDX-License-Identifier: GPL-2.0
"""packer.py THREADS FILE: each thread packs and unpacks parts of the file, and prints a checksum.

zlib calls malloc and works without the GIL, so the threads do run at once. The threading module
is left out because importing it would take longer than the work.
"""

import _thread
import sys
import zlib


def work(number, start, done):
    with start:
        pass
    try:
        with open(sys.argv[2], "rb") as file:
            text = file.read(10_000)
        for first in range(number, len(text), 2000):
            packed = zlib.compress(text[first : first + 2000], wbits=10)
            sums[number] = zlib.crc32(packed + zlib.decompress(packed), sums[number])
    finally:
        done.release()


sums = [0] * int(sys.argv[1])
ends = [_thread.allocate_lock() for _ in sums]
with (gate := _thread.allocate_lock()):
    for index, end in enumerate(ends):
        end.acquire()
        _thread.start_new_thread(work, (index, gate, end))
for end in ends:
    end.acquire()
print(sums)
