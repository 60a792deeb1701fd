// SPDX-License-Identifier: GPL-2.0
// A C++ workload that spends its time throwing, unwinding and in the standard library.
#include <functional>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>

static int parse(const std::string &text, int depth)
{
	std::ostringstream longer;

	longer << text << depth;
	if (!depth)
		throw std::runtime_error(longer.str());
	try {
		return parse(longer.str(), depth - 1) + 1;
	} catch (const std::logic_error &) {
		return 0;
	} catch (...) {
		throw;
	}
}

int main(int, char **argv)
{
	std::map<std::string, int> seen;
	std::function<int(const std::string &, int)> call = parse;

	for (int round = 0; round < 400 * std::stoi(argv[1]); round++) {
		try {
			call(std::to_string(round % 97), round % 7);
		} catch (const std::exception &error) {
			seen[error.what()]++;
		}
	}
	return seen.empty();
}
