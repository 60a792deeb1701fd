/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TRACER_COMPILER_H
#define TRACER_COMPILER_H

#define ARRAY_SIZE(array)	(sizeof(array) / sizeof(*(array)))

#define ATTRIBUTE(...)		__attribute((__VA_ARGS__))
#define __constructor		ATTRIBUTE(constructor)
#define __printf(text, first)	ATTRIBUTE(format(printf, text, first))
#define __section(name)		ATTRIBUTE(section(name))
#define notrace			ATTRIBUTE(no_instrument_function)

#define READ_ONCE(variable)	__atomic_load_n(&(variable), __ATOMIC_ACQUIRE)
#define WRITE_ONCE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_RELEASE)
#define INCREMENT(variable)	__atomic_add_fetch(&(variable), 1, __ATOMIC_SEQ_CST)

#endif /* TRACER_COMPILER_H */
