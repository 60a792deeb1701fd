-- SPDX-License-Identifier: GPL-2.0
-- Something for Lua to do for three seconds, once it is told to start.

print("ready")
io.stdout:flush()
io.read()

local start = os.clock()
while os.clock() - start < 3 do
  local words = {}
  for i = 1, 500 do
    words[i] = string.format("%x", i * 2654435761 % 1000003)
  end
  table.sort(words, function(a, b) return #a < #b or (#a == #b and a < b) end)
  table.concat(words, " "):gsub("%d+", string.reverse)
end
