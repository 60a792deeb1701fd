// SPDX-License-Identifier: GPL-2.0
// Hits the event once, through mangled and inlined functions, and exits at once.
#include "known.h"

namespace shop {

template <typename Money> struct Till {
	static __always_inline void ring(Money) { hit(); }
};

FRAME void pay(int price)
{
	Till<int>::ring(price);
}

FRAME void check_out(const char *)
{
	pay(1);
}

} // namespace shop

int main()
{
	shop::check_out("");
}
