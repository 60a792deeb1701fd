# SPDX-License-Identifier: GPL-2.0
"""The real programs that are sampled. Each runs for a little over 1,000 samples, if it can."""

from pathlib import Path

from bench import OUT, OUT_ARM64
from stacks import workloads

SOURCES = Path(__file__).resolve().parent / "programs"
CHECKOUT = SOURCES.parents[2]
PRODUCTS = CHECKOUT / OUT
GO_SOURCES = [
    f"/usr/share/go/src/go/{name}.go"
    for name in (
        *("build/build", "parser/parser", "printer/nodes", "printer/printer"),
        *("types/builtins", "types/call", "types/expr", "types/stmt"),
    )
]

ACORN = """
const file = "/usr/share/nodejs/acorn/dist/acorn.js";
const acorn = require(file), source = require("fs").readFileSync(file, "utf8");
for (let n = 0; n < 2; n++)
    acorn.parse(source, {ecmaVersion: 2020});
"""
SQL = """
CREATE TABLE orders(id INTEGER PRIMARY KEY, customer TEXT, amount REAL);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20000)
    INSERT INTO orders SELECT i, printf('customer %x', i * 7919 % 1009), i * 31 % 997 / 7.0 FROM n;
CREATE INDEX by_customer ON orders(customer, amount);
SELECT customer, count(*), avg(amount) FROM orders GROUP BY customer ORDER BY 3 DESC;
SELECT count(*) FROM orders a JOIN orders b USING (customer) WHERE a.id % 5 = 0 AND b.amount > 70;
UPDATE orders SET amount = amount * 2 WHERE customer LIKE '%a%';
"""


def _compile(compiler: str) -> list[str]:
    """programs/Makefile preprocesses the sources, since opening a header waits for the host."""
    sources = (str(PRODUCTS / f"{compiler}-{name}.i") for name in ("stepped", "signal"))
    return ["env", "-C", "/tmp", compiler, "-O2", "-w", "-c", *sources]


PROGRAMS = {
    "go": ["gofmt", *GO_SOURCES],
    "node": ["node", "-e", ACORN],
    "java": ["javac", "-J-XX:-UsePerfData", "-proc:none", "-d", "/tmp", f"{SOURCES}/Primes.java"],
    "musl": [f"{PRODUCTS}/concordance", *GO_SOURCES[:5]],
    "perl": ["perl", "-e", workloads.PERL, "3"],
    "sqlite3": ["sqlite3", ":memory:", SQL],
    "python3": ["python3", "-c", workloads.PYTHON, "3"],
    "gcc": _compile("gcc"),
    "clang": _compile("clang"),
}
LARGER = {
    # A package that imports no other, so that none has to be compiled first.
    "go-compile": [
        *("env", "-C", "/usr/share/go/src/unicode", "go", "tool", "compile", "-std"),
        *("-p", "unicode", "-o", "/tmp/unicode.o"),
        *("casetables.go", "digit.go", "graphic.go", "letter.go", "tables.go"),
    ],
    "rustc": [
        *("rustc", "--edition=2021", "--emit=obj", "--out-dir=/tmp"),
        str(workloads.HERE / "programs/words.rs"),
    ],
}
ALL = PROGRAMS | LARGER
# That guest has no C compilers.
ON_ARM64 = {name: it for name, it in PROGRAMS.items() if name not in ("gcc", "clang")} | {
    "musl": [f"{CHECKOUT / OUT_ARM64}/concordance", *PROGRAMS["musl"][1:]]
}
