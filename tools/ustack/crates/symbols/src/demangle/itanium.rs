// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Demangling the names of C++ functions, by the grammar of the Itanium C++ ABI.
//!
//! The crate `cpp_demangle` will not do, since it refuses C++20's constrained templates.
//!
//! Only a function's name is printed. Constraints and other expressions are read just to find
//! their end, and because later parts of the symbol refer to the types in them by number.

/// Substitutions can double a name's length at each step, so the sum of all of them is limited.
const MAX_TEXT: usize = 1 << 22;
const MAX_DEPTH: u32 = 200;

/// Each operator's code, its number of operands in an expression, and its name.
#[rustfmt::skip]
const OPERATORS: &[(&str, u8, &str)] = &[
    ("aN", 2, "&="), ("aS", 2, "="), ("aa", 2, "&&"), ("ad", 1, "&"), ("an", 2, "&"),
    ("aw", 1, " co_await"), ("cl", 0, "()"), ("cm", 2, ","), ("co", 1, "~"), ("dV", 2, "/="),
    ("da", 1, " delete[]"), ("de", 1, "*"), ("dl", 1, " delete"), ("dv", 2, "/"), ("eO", 2, "^="),
    ("eo", 2, "^"), ("eq", 2, "=="), ("ge", 2, ">="), ("gt", 2, ">"), ("ix", 2, "[]"),
    ("lS", 2, "<<="), ("le", 2, "<="), ("ls", 2, "<<"), ("lt", 2, "<"), ("mI", 2, "-="),
    ("mL", 2, "*="), ("mi", 2, "-"), ("ml", 2, "*"), ("mm", 1, "--"), ("na", 0, " new[]"),
    ("ne", 2, "!="), ("ng", 1, "-"), ("nt", 1, "!"), ("nw", 0, " new"), ("oR", 2, "|="),
    ("oo", 2, "||"), ("or", 2, "|"), ("pL", 2, "+="), ("pl", 2, "+"), ("pm", 2, "->*"),
    ("pp", 1, "++"), ("ps", 1, "+"), ("pt", 2, "->"), ("qu", 3, "?"), ("rM", 2, "%="),
    ("rS", 2, ">>="), ("rm", 2, "%"), ("rs", 2, ">>"), ("ss", 2, "<=>"),
];

#[rustfmt::skip]
const BUILT_IN: &[(&str, &str)] = &[
    ("a", "signed char"), ("b", "bool"), ("c", "char"), ("d", "double"), ("e", "long double"),
    ("f", "float"), ("g", "__float128"), ("h", "unsigned char"), ("i", "int"),
    ("j", "unsigned int"), ("l", "long"), ("m", "unsigned long"), ("n", "__int128"),
    ("o", "unsigned __int128"), ("s", "short"), ("t", "unsigned short"), ("v", "void"),
    ("w", "wchar_t"), ("x", "long long"), ("y", "unsigned long long"), ("z", "..."),
    ("Da", "auto"), ("Dc", "decltype(auto)"), ("Di", "char32_t"), ("Dn", "std::nullptr_t"),
    ("Ds", "char16_t"), ("Du", "char8_t"), ("DF16_", "_Float16"), ("DF32_", "_Float32"),
    ("DF64_", "_Float64"), ("DF128_", "_Float128"), ("DF16b", "std::bfloat16_t"), ("Dh", "half"),
    ("Df", "decimal32"), ("Dd", "decimal64"), ("De", "decimal128"),
];

#[rustfmt::skip]
const ABBREVIATIONS: &[(&str, &str)] = &[
    ("Sa", "std::allocator"), ("Sb", "std::basic_string"), ("Sd", "std::iostream"),
    ("Si", "std::istream"), ("So", "std::ostream"), ("Ss", "std::string"),
];

/// The functions that a compiler makes for another function, or for a variable.
#[rustfmt::skip]
const SPECIAL_NAMES: &[(&str, &str)] = &[
    ("Th", "non-virtual thunk to "), ("Tv", "virtual thunk to "),
    ("Tc", "covariant return thunk to "), ("GTt", "transaction clone for "),
    ("GTn", "non-transaction clone for "), ("GA", "hidden alias for "),
    ("TH", "TLS init function for "), ("TW", "TLS wrapper function for "),
];

/// The text before and after the place of a declared name, as in `void (*` and `)(int)`.
#[derive(Clone, Default)]
struct Type(String, String);

impl Type {
    fn named(name: impl Into<String>) -> Self {
        Self(name.into(), String::new())
    }

    fn text(self) -> String {
        self.0 + &self.1
    }

    /// A pointer or a reference to this.
    fn behind(self, sign: &str) -> Self {
        match self.1.bytes().next() {
            Some(b'(') => Self(format!("{}({sign}", self.0), format!("){}", self.1)),
            Some(b' ') => Self(format!("{} ({sign}", self.0), format!("){}", self.1)),
            _ => Self(self.0 + sign, self.1),
        }
    }
}

/// What the constructors of `class` are called.
fn constructor(class: &str) -> &str {
    let mut depth = 0;
    let outside_arguments = |c| {
        depth += i32::from(c == '>') - i32::from(c == '<');
        depth == 0 && c != '<'
    };
    let end = class.rfind(outside_arguments).map_or(0, |at| at + 1);
    let name = class.get(..end).unwrap_or(class);

    name.rsplit("::").next().unwrap_or(name)
}

struct Parser<'a> {
    rest: &'a str,
    substitutions: Vec<Type>,
    text_left: usize,
    depth: u32,
}

impl<'a> Parser<'a> {
    fn at(&self, code: &str) -> bool {
        self.rest.starts_with(code)
    }

    fn at_digit(&self) -> bool {
        self.rest.starts_with(|c: char| c.is_ascii_digit())
    }

    fn eat(&mut self, code: &str) -> bool {
        let rest = self.rest.strip_prefix(code);

        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn eat_any(&mut self, codes: &[&str]) -> bool {
        codes.iter().any(|code| self.eat(code))
    }

    fn expect(&mut self, code: &str) -> Option<()> {
        self.eat(code).then_some(())
    }

    fn look_up(&mut self, table: &[(&str, &'static str)]) -> Option<&'static str> {
        Some(table.iter().find(|(code, _)| self.eat(code))?.1)
    }

    fn take(&mut self, length: usize) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(length)?;
        Some(taken)
    }

    fn take_while(&mut self, wanted: impl Fn(&u8) -> bool) -> &'a str {
        let length = self.rest.bytes().take_while(wanted).count();

        self.take(length).unwrap_or_default()
    }

    /// Every recursion in the grammar goes through here.
    fn nested<T>(&mut self, parse: fn(&mut Self) -> Option<T>) -> Option<T> {
        self.depth = Some(self.depth + 1).filter(|&depth| depth < MAX_DEPTH)?;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    /// Items up to `end`, which is consumed.
    fn list<T>(&mut self, item: fn(&mut Self) -> Option<T>, end: &str) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            items.push(self.nested(item)?);
        }
        Some(items)
    }

    fn copy(&mut self, of: &Type) -> Option<Type> {
        self.text_left = self.text_left.checked_sub(of.0.len() + of.1.len())?;
        Some(of.clone())
    }

    /// Gives a type or a scope the next number.
    fn remember(&mut self, what: Type) -> Option<Type> {
        let copy = self.copy(&what)?;
        self.substitutions.push(what);
        Some(copy)
    }

    /// `_` is 0, `0_` is 1, and so on.
    fn index(&mut self, radix: u32) -> Option<usize> {
        let digits = self.take_while(|&byte| char::from(byte).is_digit(radix));
        self.expect("_")?;
        match digits {
            "" => Some(0),
            _ => Some(usize::from(u16::from_str_radix(digits, radix).ok()?) + 1),
        }
    }

    fn substitution(&mut self) -> Option<Type> {
        if let Some(name) = self.look_up(ABBREVIATIONS) {
            return Some(Type::named(name));
        }
        self.expect("S")?;
        let index = self.index(36)?;
        self.copy(&self.substitutions.get(index)?.clone())
    }

    fn identifier(&mut self) -> Option<String> {
        let length = self.take_while(u8::is_ascii_digit).parse().ok()?;

        Some(match self.take(length)? {
            name if name.starts_with("_GLOBAL__N") => "(anonymous namespace)".into(),
            name => name.into(),
        })
    }

    /// In the name of an instance, only a generic lambda's parameters are still of such a type.
    fn template_parameter(&mut self) -> Option<Type> {
        self.expect("T")?;
        if self.eat("L") {
            self.index(10)?;
        }
        self.index(10).map(|_| Type::named("auto"))
    }

    fn at_declaration(&self) -> bool {
        ["Ty", "Tk", "Tn", "Tt", "Tp"].iter().any(|it| self.at(it))
    }

    /// The declaration of a template parameter, or a requires-clause among those.
    fn declaration(&mut self) -> Option<()> {
        if self.eat("Q") {
            return self.expression().map(drop);
        }
        match self.take(2)? {
            "Ty" => Some(()),
            "Tk" => self.name().map(drop),
            "Tn" => self.type_().map(drop),
            "Tt" => self.list(Self::declaration, "E").map(drop),
            "Tp" => self.nested(Self::declaration),
            _ => None,
        }
    }

    /// A template argument, or nothing for a constraint or an empty pack.
    fn argument(&mut self) -> Option<String> {
        if self.at("Q") || self.at_declaration() {
            self.declaration().map(|()| String::new())
        } else if self.eat("X") {
            self.expression().filter(|_| self.eat("E"))
        } else if self.eat_any(&["J", "I"]) {
            // A pack, which gcc's older ABIs begin with `I`.
            self.arguments()
        } else if self.eat("L") {
            self.literal()
        } else {
            self.type_().map(Type::text)
        }
    }

    fn arguments(&mut self) -> Option<String> {
        let mut arguments = self.list(Self::argument, "E")?;

        arguments.retain(|argument| !argument.is_empty());
        Some(arguments.join(", "))
    }

    /// `name` with the template arguments that follow, if any do.
    fn instance(&mut self, name: String) -> Option<String> {
        if !self.eat("I") {
            return Some(name);
        }
        let arguments = self.arguments()?;
        let before = if name.ends_with('<') { " " } else { "" };
        let after = if arguments.ends_with('>') { " " } else { "" };

        Some(format!("{name}{before}<{arguments}{after}>"))
    }

    /// A function's parameters, which have the grammar of template arguments.
    fn parameters(&mut self) -> Option<String> {
        self.arguments()
            .map(|all| if all == "void" { String::new() } else { all })
    }

    fn operator(&mut self) -> Option<(u8, &'static str)> {
        let &(_, operands, name) = OPERATORS.iter().find(|(code, ..)| self.eat(code))?;

        Some((operands, name))
    }

    fn unqualified_name(&mut self, scope: &str) -> Option<String> {
        // A constrained friend, and internal linkage.
        self.eat("F");
        self.eat("L");

        let mut name = if self.at_digit() {
            self.identifier()?
        } else if self.eat("Ut") {
            format!("{{unnamed type#{}}}", self.index(10)? + 1)
        } else if self.eat("Ul") {
            let parameters = self.parameters()?;
            format!("{{lambda({parameters})#{}}}", self.index(10)? + 1)
        } else if self.eat_any(&["CI1", "CI2"]) {
            self.type_().map(|_| constructor(scope))?.into()
        } else if self.eat_any(&["C1", "C2", "C3", "C4", "C5"]) {
            constructor(scope).into()
        } else if self.eat_any(&["D0", "D1", "D2", "D4", "D5"]) {
            format!("~{}", constructor(scope))
        } else if self.eat("cv") {
            // Arguments after a template parameter are the operator's, and not the type's.
            let target = match self.at("T") {
                true => self.template_parameter().and_then(|it| self.remember(it))?,
                false => self.type_()?,
            };
            format!("operator {}", target.text())
        } else if self.eat("li") {
            format!("operator\"\" {}", self.identifier()?)
        } else {
            format!("operator{}", self.operator()?.1)
        };
        while self.eat("B") {
            name += &format!("[abi:{}]", self.identifier()?);
        }
        Some(name)
    }

    fn nested_name(&mut self) -> Option<String> {
        self.take_while(|byte| b"HrVKRO".contains(byte));
        let mut name = String::new();

        loop {
            if self.eat("St") {
                name = "std".into();
                continue;
            } else if self.at("S") {
                name = self.substitution()?.text();
                continue;
            } else if self.at("T") {
                name = self.template_parameter()?.text();
            } else if self.eat_any(&["Dt", "DT"]) {
                name = self.expression().filter(|_| self.eat("E"))?;
            } else if self.at("I") {
                name = self.instance(name)?;
            } else {
                // The variable whose initialiser a lambda is in ends with this.
                self.eat("M");
                let last = self.unqualified_name(&name)?;
                name += if name.is_empty() { "" } else { "::" };
                name += &last;
            }
            if self.eat("E") {
                return Some(name);
            }
            name = self.remember(Type::named(name))?.0;
        }
    }

    /// Something that is declared inside a function.
    fn local_name(&mut self) -> Option<String> {
        let function = self.name()?;
        self.parameters()?;
        if self.eat("d") {
            self.index(10)?;
        }
        let name = self.name()?;

        if self.eat("__") {
            self.index(10)?;
        } else if matches!(self.rest.as_bytes(), [b'_', b'0'..=b'9', ..]) {
            self.take(2);
        }
        Some(format!("{function}::{name}"))
    }

    fn name(&mut self) -> Option<String> {
        if self.eat("N") {
            return self.nested(Self::nested_name);
        } else if self.eat("Z") {
            return self.nested(Self::local_name);
        }
        let scope = if self.eat("St") { "std::" } else { "" };
        let name = if self.at("S") {
            self.substitution()?.text()
        } else {
            let name = scope.to_owned() + &self.unqualified_name("")?;
            if self.at("I") {
                self.remember(Type::named(&name))?;
            }
            name
        };
        self.instance(name)
    }

    /// What comes before the name of a thunk, or of another function that a compiler has made.
    fn special_prefix(&mut self) -> &'static str {
        let prefix = self.look_up(SPECIAL_NAMES).unwrap_or_default();

        if prefix.ends_with("thunk to ") {
            // The offsets that it adds to `this`, each of which ends in an underscore.
            let is_in_offset = |c: char| c.is_ascii_digit() || "hvn".contains(c);
            while let Some(rest) = self.rest.trim_start_matches(is_in_offset).strip_prefix('_') {
                self.rest = rest;
            }
        }
        prefix
    }

    fn at_function_type(&self) -> bool {
        ["F", "Do", "DO"].iter().any(|code| self.at(code))
    }

    fn function_type(&mut self, qualifiers: &str) -> Option<Type> {
        let is_noexcept = self.eat("Do") || self.at("DO");
        if self.eat("DO") {
            self.expression().filter(|_| self.eat("E"))?;
        }
        self.expect("F")?;
        self.eat("Y");
        let result = self.type_()?.text();
        let mut parameters = Vec::new();
        let reference = loop {
            match self.look_up(&[("E", ""), ("RE", " &"), ("OE", " &&")]) {
                Some(reference) => break reference,
                None => parameters.push(self.type_()?.text()),
            }
        };
        parameters.retain(|parameter| parameter != "void");
        let (parameters, noexcept) = (
            parameters.join(", "),
            if is_noexcept { " noexcept" } else { "" },
        );

        Some(Type(
            result + " ",
            format!("({parameters}){qualifiers}{reference}{noexcept}"),
        ))
    }

    fn array_size(&mut self) -> Option<String> {
        let size = match self.at_digit() || self.at("_") {
            true => self.take_while(u8::is_ascii_digit).into(),
            false => self.expression()?,
        };
        self.expect("_").map(|()| size)
    }

    /// A type that gets a number.
    fn compound_type(&mut self) -> Option<Type> {
        let codes = self.take_while(|byte| b"rVK".contains(byte));
        let words = [('K', " const"), ('V', " volatile"), ('r', " restrict")];
        let qualifiers = words.iter().filter(|(code, _)| codes.contains(*code));
        let qualifiers: String = qualifiers.map(|&(_, word)| word).collect();

        Some(if self.at_function_type() {
            self.function_type(&qualifiers)?
        } else if !qualifiers.is_empty() {
            let Type(before, after) = self.type_()?;
            Type(before + &qualifiers, after)
        } else if let Some(sign) = self.look_up(&[("P", "*"), ("R", "&"), ("O", "&&")]) {
            self.type_()?.behind(sign)
        } else if let Some(word) = self.look_up(&[("C", " _Complex"), ("G", " _Imaginary")]) {
            Type::named(self.type_()?.text() + word)
        } else if self.eat("Dv") {
            let size = self.array_size()?;
            Type::named(format!("{} __vector({size})", self.type_()?.text()))
        } else if let Some(sign) = self.look_up(&[("DB", ""), ("DU", "unsigned ")]) {
            Type::named(format!("{sign}_BitInt({})", self.array_size()?))
        } else if !self.at("Ut") && !self.at("Ul") && self.eat("U") {
            // A qualifier of the compiler's own.
            let qualifier = self.identifier().and_then(|name| self.instance(name))?;
            Type::named(format!("{} {qualifier}", self.type_()?.text()))
        } else if self.eat("A") {
            let size = self.array_size()?;
            let Type(before, after) = self.type_()?;
            Type(before, format!(" [{size}]{}", after.trim_start()))
        } else if self.eat("M") {
            let (class, member) = (self.type_()?.text(), self.type_()?);
            let space = if member.1.is_empty() { " " } else { "" };
            member.behind(&format!("{space}{class}::*"))
        } else if self.eat("Dp") {
            Type::named(self.type_()?.text() + "...")
        } else if self.eat_any(&["Dt", "DT"]) {
            Type::named(self.expression().filter(|_| self.eat("E"))?)
        } else if self.eat_any(&["Dk", "DK"]) {
            self.name().map(|_| Type::named("auto"))?
        } else if self.eat("u") {
            let name = self.identifier()?;
            Type::named(self.instance(name)?)
        } else if self.eat_any(&["Ts", "Tu", "Te"]) || !self.at("T") {
            Type::named(self.name()?)
        } else {
            let mut parameter = self.template_parameter()?;
            if self.at("I") {
                parameter = self.remember(parameter)?;
            }
            Type::named(self.instance(parameter.0)?)
        })
    }

    fn type_(&mut self) -> Option<Type> {
        if let Some(name) = self.look_up(BUILT_IN) {
            return Some(Type::named(name));
        }
        let new = if self.at("S") && !self.at("St") {
            let known = self.substitution()?;
            if !self.at("I") {
                return Some(known);
            }
            Type::named(self.instance(known.text())?)
        } else {
            self.nested(Self::compound_type)?
        };
        self.remember(new)
    }

    /// A value or an object, after its `L`.
    fn literal(&mut self) -> Option<String> {
        if self.eat_any(&["_Z", "Z"]) {
            return self.name().filter(|_| self.parameters().is_some());
        }
        let kind = self.type_()?.text();
        let sign = if self.eat("n") { "-" } else { "" };
        let value = self.take_while(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        self.expect("E")?;

        Some(match (kind.as_str(), value) {
            ("bool", "0") => "false".into(),
            ("bool", "1") => "true".into(),
            ("std::nullptr_t", _) => "nullptr".into(),
            ("int", _) => format!("{sign}{value}"),
            _ => format!("({kind}){sign}{value}"),
        })
    }

    /// A name in an expression that could not be looked up yet.
    fn unresolved_name(&mut self) -> Option<()> {
        if self.eat("dn") && !self.at_digit() {
            return self.type_().map(drop);
        }
        self.eat("on");
        let name = self.unqualified_name("")?;
        self.instance(name).map(drop)
    }

    /// The same with a scope, after its `sr`.
    fn scoped_name(&mut self) -> Option<()> {
        // Where clang lists the scopes, gcc has one type.
        let is_list = self.at("NT") || self.at("ND") || (self.at("NS") && !self.at("NSt"));

        if is_list {
            self.eat("N");
            self.type_()?;
        }
        if is_list || self.at_digit() {
            self.list(Self::unresolved_name, "E")?;
        } else {
            self.type_()?;
        }
        self.unresolved_name()
    }

    /// One line of a requires-expression.
    fn requirement(&mut self) -> Option<()> {
        match self.take(1)? {
            "T" => self.type_().map(drop),
            "Q" => self.expression().map(drop),
            "X" => {
                self.expression()?;
                self.eat("N");
                (!self.eat("R") || self.name().is_some()).then_some(())
            }
            _ => None,
        }
    }

    fn operands(&mut self, count: u8) -> Option<()> {
        (0..count).try_for_each(|_| self.expression().map(drop))
    }

    fn skip_expression(&mut self) -> Option<()> {
        self.eat("gs");
        if self.at("T") {
            self.template_parameter()?;
            return self.instance(String::new()).map(drop);
        } else if self.at_digit() || self.at("on") || self.at("dn") {
            return self.unresolved_name();
        } else if self.eat("u") {
            return self.identifier().and_then(|_| self.arguments()).map(drop);
        }

        let whole = self.rest;
        match self.take(2)? {
            "sr" => self.scoped_name(),
            "fp" if self.eat("T") => Some(()),
            code @ ("fp" | "fL") if code == "fp" || self.at_digit() => {
                self.take_while(|&byte| byte.is_ascii_alphanumeric());
                self.expect("_")
            }
            "fl" | "fr" => self.operator().and_then(|_| self.operands(1)),
            "fL" | "fR" => self.operator().and_then(|_| self.operands(2)),
            "cl" | "cp" | "il" => self.list(Self::expression, "E").map(drop),
            "tl" => self.type_().and(self.list(Self::expression, "E")).map(drop),
            "cv" => match self.type_().map(|_| self.eat("_"))? {
                true => self.list(Self::expression, "E").map(drop),
                false => self.operands(1),
            },
            "nw" | "na" => {
                self.list(Self::expression, "_").and(self.type_())?;
                self.eat("pi");
                self.list(Self::expression, "E").map(drop)
            }
            "dc" | "sc" | "cc" | "rc" => self.type_().and_then(|_| self.operands(1)),
            "ti" | "st" | "at" => self.type_().map(drop),
            "te" | "sz" | "az" | "nx" | "sZ" | "sp" | "tw" => self.operands(1),
            "dt" | "ds" | "di" | "dx" => self.operands(2),
            "sP" => self.arguments().map(drop),
            "tr" => Some(()),
            "rq" => self.list(Self::requirement, "E").map(drop),
            "rQ" => {
                self.list(Self::type_, "_")?;
                self.list(Self::requirement, "E").map(drop)
            }
            "pp" | "mm" if self.eat("_") => self.operands(1),
            _ => {
                self.rest = whole;
                let (count, _) = self.operator()?;
                self.operands(count)
            }
        }
    }

    /// A constant or an address as it is written, and `...` for any other expression.
    fn expression(&mut self) -> Option<String> {
        if self.eat("L") {
            self.nested(Self::literal)
        } else if self.eat("adL") {
            Some(format!("&{}", self.nested(Self::literal)?))
        } else {
            self.nested(Self::skip_expression).map(|()| "...".into())
        }
    }
}

/// The name of a function, without its parameters.
pub fn demangle(symbol: &str) -> Option<String> {
    let (mangled, clone) = symbol.split_at(symbol.find('.').unwrap_or(symbol.len()));
    // An end mark lets the parameters be read like any other list.
    let mangled = format!("{}E", mangled.strip_prefix("_Z")?);
    let mut parser = Parser {
        rest: &mangled,
        substitutions: Vec::new(),
        text_left: MAX_TEXT,
        depth: 0,
    };
    let name = parser.special_prefix().to_owned() + &parser.name()?;

    // They are not shown, but a symbol that does not add up may have been misread.
    parser.parameters().filter(|_| parser.rest.is_empty())?;
    Some(match clone {
        "" => name,
        _ => format!("{name} [clone {clone}]"),
    })
}
