// SPDX-License-Identifier: GPL-2.0
/* Embeds LuaJIT, and runs each function of a script as a phase of drivers/phase_stepper.c. */
#include <err.h>
#include <lauxlib.h>
#include <lualib.h>

#include "../frame.h"

/* Enough for LuaJIT to have compiled all that it will. */
#define WARM_CALLS 500

static const char script[] =
"local ffi = require 'ffi'\n"
"ffi.cdef 'int helper(int);'\n"
"local function interpreted(work) jit.off(work) return work end\n"
"return {\n"
"  interpreted(function() local sum = 0 for i = 1, 4 do sum = sum + i * i end; end),\n"
"  interpreted(function() local sum = 0 for i = 1, 4 do sum = sum + (i + 0.5) % 3 end; end),\n"
"  function() local sum = 0 for i = 1, 9 do sum = sum + (i % 3 == 0 and i % 7 or 1) end; end,\n"
"  function() for i = 1, 4 do ffi.C.helper(i) end; end,\n"
"  function() local all = {} for i = 1, 3 do all[i] = { tostring(i) } end; end,\n"
"}\n";

FRAME int helper(int number)
{
	return number + 1;
}

FRAME void phase(lua_State *lua)
{
	int failed;

	asm volatile("int3");
	/* LUA_MULTRET leaves 0 in rbp, which the interpreter saves next to its return address. */
	failed = lua_pcall(lua, 0, LUA_MULTRET, 0);
	asm volatile("int3");
	if (failed)
		errx(2, "%s", lua_tostring(lua, -1));
}

int main(void)
{
	lua_State *lua = luaL_newstate();

	luaL_openlibs(lua);
	if (luaL_dostring(lua, script))
		errx(2, "%s", lua_tostring(lua, -1));
	for (size_t i = 1; i <= lua_objlen(lua, 1); i++) {
		for (int call = 0; call < WARM_CALLS; call++) {
			lua_rawgeti(lua, 1, i);
			lua_call(lua, 0, 0);
		}
		/* The collector would add thousands of steps. */
		lua_gc(lua, LUA_GCSTOP, 0);
		lua_rawgeti(lua, 1, i);
		phase(lua);
	}
	return 0;
}
