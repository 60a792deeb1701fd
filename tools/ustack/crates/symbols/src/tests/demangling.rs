// SPDX-License-Identifier: GPL-2.0 OR MIT

//! C++20's mangled names, against `llvm-cxxfilt`.

use super::{assert_same, Workshop};
use crate::demangle::itanium;

/// Drops what the demanglers only spell differently, and what only LLVM shows: the result and
/// the parameters of a function that a lambda is in.
fn plain(name: &str) -> Vec<String> {
    let mut name = name.to_owned();

    while let Some(start) = name.rfind('(') {
        name.replace_range(start..=start + name[start..].find(')').unwrap(), "");
    }
    for unwanted in [
        "auto ", "void ", "bool ", "friend ", " ", "'", "{", "}", "ul",
    ] {
        name = name.replace(unwanted, "");
    }
    let lambdas = name.replace("lambda#1", "lambda");
    vec![lambdas
        .replace("lambda#2", "lambda0")
        .replace("const::", "::")]
}

fn symbols(shop: &Workshop, compiler: &str) -> String {
    shop.run(&format!(
        "{compiler} -std=c++20 -c $IN/constrained.cc
         nm constrained.o | sed -n 's/.* [tTW] _Z/_Z/p' | tee symbols"
    ))
}

#[test]
fn constrained_templates_have_the_names_that_llvm_gives_them() {
    let shop = Workshop::new();

    for compiler in ["clang++", "g++"] {
        let symbols = symbols(&shop, compiler);
        let names = shop.run("llvm-cxxfilt --no-params < symbols");
        let (mut found, mut expected) = (Vec::new(), Vec::new());

        for (symbol, name) in symbols.lines().zip(names.lines()) {
            let ours = crate::demangled(symbol.as_bytes());
            assert!(!ours.starts_with("_Z"), "{compiler}: {symbol} is {name}");
            if name != symbol {
                found.push(plain(&ours));
                expected.push(plain(name));
            }
        }
        assert!(found.len() > 150);
        assert!(compiler == "g++" || symbols.contains("Tk5Small"));
        assert_same(&found, &expected, compiler);

        let mut chance = fastrand::Rng::with_seed(1);
        for symbol in symbols.lines().cycle().take(5000) {
            let mut bytes = symbol.as_bytes().to_vec();
            let (from, to) = (chance.usize(..bytes.len()), chance.usize(2..bytes.len()));
            bytes[to] = bytes[from];
            crate::demangled(&bytes);
        }
    }
}

#[test]
fn a_symbol_that_is_too_deep_or_grows_too_long_is_refused() {
    for code in ["P", "Z", "Tp", "J", "1aI", "Xnt", "N1aI", "XadL_Z1aI", "F"] {
        let symbol = format!("_Z1fI{}iEvv", code.repeat(100_000));
        assert_eq!(itanium::demangle(&symbol), None);
    }
    let doubling = |n| format!("S0_IS{0}_S{0}_E", char::from_digit(n, 36).unwrap());
    let arguments = |last| (1..last).map(doubling).collect::<String>().to_uppercase();
    let symbol = |last| format!("_Z1fI1aIiiE{}Evv", arguments(last));

    assert!(itanium::demangle(&symbol(8)).is_some());
    assert_eq!(itanium::demangle(&symbol(35)), None);
}
