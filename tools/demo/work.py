# SPDX-License-Identifier: GPL-2.0
"""Something for Python to do, through several libraries, until it is killed."""

import hashlib
import json
import re
import zlib

rows = [{"id": i, "name": f"row {i}", "scores": [i / 7, i / 11]} for i in range(300)]
print("ready", flush=True)
while True:
    text = json.dumps(rows)
    json.loads(text).sort(key=lambda row: row["name"])
    re.sub(r"\d+\.\d+", lambda number: number[0][:4], text)
    hashlib.sha512(zlib.compress(text.encode()) * 20).digest()
