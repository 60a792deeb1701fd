// SPDX-License-Identifier: GPL-2.0 OR MIT
// Templates whose constraints are in their mangled names, of our own and of the library's.
#include <algorithm>
#include <ranges>
#include <vector>

template <class T> concept Small = sizeof(T) <= 8;

namespace shop {
template <class T, class U> concept Fits = requires(T t, U u) { { t + u } -> Small; };
struct Item { int price; int cost() const { return price; } };

template <class T> requires(sizeof(T) > 1) void weigh(T) {}
template <Small T> void pack(T item) { weigh(item); [](Small auto) {}(item); }
void ship(Small auto item) { pack(item); }
template <Fits<long> T, class U> void wrap(T, U) {}
template <Small... T> void stack(T...) {}
template <auto N, template <class...> class Box> void count() {}
template <class T> struct Till;
template <class T> void price(T t) requires requires { t.cost(); typename Till<T>; } {}

template <class T> struct Till {
	template <Small U> Till(U) {}
	template <Small U> requires Fits<T, U> bool operator<(U) const { return true; }
	void ring() requires Small<T> {}
	friend void open(Till) requires Small<T> {}
};
}

int main()
{
	using namespace shop;
	std::vector<Item> items(3);
	Till<int> till('a');

	ship(1);
	wrap(1, &items);
	stack(&Item::price, 2.0);
	wrap(1, &Item::cost);
	stack(&weigh<int>, (int (*)[3])nullptr);
	count<-3, std::vector>();
	price(items[0]);
	till.ring();
	open(till);
	std::ranges::sort(items, {}, &Item::price);
	for (int cost : items | std::views::transform([](Item it) { return it.cost(); }) |
				std::views::filter([](auto it) { return it > 1; }) | std::views::take(2))
		weigh(cost);
	return till < 2L;
}
