/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_JAVA_IDENTITY_H
#define USTACK_JAVA_IDENTITY_H

/*
 * A hash that tells a Method from an unloaded one that had the same addresses. The
 * tool reads names later than the sample, and uses them only if it then finds the
 * same hash. identity.rs must compute it in the same way.
 */
#include <script.h>

#include "wire.h"

/* A copy of the fixed part of a ConstMethod. */
struct java_const_method {
	__u64	address;
	__u8	bytes[64];
};

#define CONST_METHOD(type, copy, layout, field)	FIELD(type, (copy)->bytes, (layout)->field)

/*
 * A Symbol has 16 bits each of reference count, random hash and length, and then its
 * text. Names that are made in a loop differ at their ends. Returns 0 on failure.
 */
__noinline __u64 java_mix_symbol(__u64 hash, __u64 symbol)
{
	__u64 head, tail = 0, length;

	if (!hash || !read_user(&head, sizeof(head), symbol))
		return 0;
	length = (__u16)(head >> 32);
	/* The last eight bytes of a shorter one would include the count, which changes. */
	if (length >= 4 && !read_user(&tail, sizeof(tail), symbol + length - 2))
		return 0;
	return mix(mix(mix(hash, symbol), head >> 16), tail);
}

/* Covers the names of the class and of the method, and the start of the line table. */
__noinline __u32 java_identity(struct java_const_method *method __arg_nonnull,
			       struct java_layout *layout __arg_nonnull)
{
	__u64 pool = CONST_METHOD(__u64, method, layout, const_pool);
	__u64 name = CONST_METHOD(__u16, method, layout, const_name);
	__u64 start = layout->const_size + CONST_METHOD(__u16, method, layout, const_code_size);
	__u64 size = CONST_METHOD(__u32, method, layout, const_words) * sizeof(__u64) - start;
	__u64 hash, holder, table[2] = {};

	if (size > sizeof(table))
		size = sizeof(table);
	if (!read_user(table, size, method->address + start))
		return UNKNOWN_IDENTITY;
	hash = mix(mix(mix(method->address, start), table[0]), table[1]);

	holder = user_word(pool + layout->pool_holder);
	hash = java_mix_symbol(hash, user_word(holder + layout->class_name));
	hash = java_mix_symbol(hash, user_word(pool + layout->pool_size + name * sizeof(__u64)));
	return hash ? hash | 1 : UNKNOWN_IDENTITY;
}

#endif /* USTACK_JAVA_IDENTITY_H */
