//! Reads the SQL of an `amqp:sql-filter`.

use super::expression::{Comparison, Expression, Operand, Part, Pattern};

const TEXT_BYTES_MAX: usize = 4096;
/// This also bounds how deep an expression can be
const TOKEN_COUNT_MAX: usize = 400;
const DEPTH_MAX: usize = 32;
const SIGNS: [&str; 15] =
    ["<>", "!=", "<=", ">=", "=", "<", ">", "+", "-", "*", "/", "%", "(", ")", ","];

type Result<T> = std::result::Result<T, String>;

#[derive(Clone, Debug, PartialEq)]
enum Token {
    Sign(&'static str),
    /// A keyword, or a name
    Word(String),
    /// A name in brackets, and what came right before them
    Quoted(String, String),
    Literal(Operand<'static>),
}

pub(super) fn parse(text: &str) -> Result<Expression> {
    if text.len() > TEXT_BYTES_MAX {
        return Err(format!("it may have {TEXT_BYTES_MAX} bytes"));
    }
    let (mut rest, mut tokens) = (text.trim_start(), Vec::new());
    while !rest.is_empty() && tokens.len() < TOKEN_COUNT_MAX {
        tokens.push(take_token(&mut rest)?);
        rest = rest.trim_start();
    }
    if !rest.is_empty() {
        return Err(format!("it may have {TOKEN_COUNT_MAX} words and signs"));
    }
    tokens.reverse();
    let mut parser = Parser { tokens, depth: 0 };
    let expression = parser.or()?;
    parser.tokens.pop().map_or(Ok(expression), |token| Err(format!("{token:?} is out of place")))
}

/// Takes what is between the first character and `end`, which stands for itself where it is doubled
fn take_quoted(rest: &mut &str, end: char) -> Result<String> {
    let mut text = String::new();
    loop {
        let (piece, after) =
            rest[1..].split_once(end).ok_or_else(|| format!("a {end} is missing"))?;
        (*rest, text) = (after, text + piece);
        if !after.starts_with(end) {
            return Ok(text);
        }
        text.push(end);
    }
}

fn take_while<'a>(rest: &mut &'a str, takes: impl FnMut(char) -> bool) -> &'a str {
    let (taken, after) = rest.split_at(rest.len() - rest.trim_start_matches(takes).len());
    *rest = after;
    taken
}

fn take_token(rest: &mut &str) -> Result<Token> {
    if let Some(sign) = SIGNS.into_iter().find(|sign| rest.starts_with(sign)) {
        *rest = &rest[sign.len()..];
        return Ok(Token::Sign(sign));
    } else if let Some(quote) = rest.chars().next().filter(|it| "'\"".contains(*it)) {
        return Ok(Token::Literal(Operand::Text(take_quoted(rest, quote)?.into())));
    } else if rest.starts_with(|it: char| it.is_ascii_digit() || it == '.') {
        return take_number(rest).map(Token::Literal);
    }
    let word = take_while(rest, |it| it.is_alphanumeric() || "_.$".contains(it)).to_owned();
    match rest.chars().next() {
        Some('[') => Ok(Token::Quoted(word, take_quoted(rest, ']')?.replace("[[", "["))),
        Some(other) if word.is_empty() => Err(format!("{other:?} is out of place")),
        _ => Ok(Token::Word(word)),
    }
}

fn take_number(rest: &mut &str) -> Result<Operand<'static>> {
    let (is_binary, mut last) = (rest.starts_with("0x"), ' ');
    let is_part = |it: char| {
        let is_exponent_sign = "+-".contains(it) && "eE".contains(last) && !is_binary;
        last = it;
        it.is_ascii_alphanumeric() || it == '.' || is_exponent_sign
    };
    let text = take_while(rest, is_part);
    let number = match text.strip_prefix("0x") {
        Some(hex) => {
            let byte = |at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
            (0..hex.len())
                .step_by(2)
                .map(byte)
                .collect::<Option<Vec<_>>>()
                .map(|it| Operand::Binary(it.into()))
        }
        None => text
            .parse()
            .map(Operand::Integer)
            .ok()
            .or_else(|| text.parse().map(Operand::Float).ok()),
    };
    number.ok_or_else(|| format!("{text:?} is no number"))
}

struct Parser {
    /// The next is last
    tokens: Vec<Token>,
    depth: usize,
}

/// From the loosest binding to the tightest
impl Parser {
    fn or(&mut self) -> Result<Expression> {
        let mut left = self.and()?;
        while self.takes("OR") {
            left = Expression::Or([left, self.and()?].into());
        }
        Ok(left)
    }

    fn and(&mut self) -> Result<Expression> {
        let mut left = self.not()?;
        while self.takes("AND") {
            left = Expression::And([left, self.not()?].into());
        }
        Ok(left)
    }

    fn not(&mut self) -> Result<Expression> {
        if self.takes("NOT") {
            Ok(Expression::Not(self.nested(Self::not)?.into()))
        } else {
            self.predicate()
        }
    }

    fn predicate(&mut self) -> Result<Expression> {
        use Comparison::*;
        let left = self.sum()?;
        let signs = [
            ("=", Equal),
            ("<>", NotEqual),
            ("!=", NotEqual),
            ("<", Less),
            ("<=", LessOrEqual),
            (">", Greater),
            (">=", GreaterOrEqual),
        ];
        if let Some((_, comparison)) = signs.into_iter().find(|(sign, _)| self.takes(sign)) {
            return Ok(Expression::Compare(comparison, [left, self.sum()?].into()));
        }
        let (is_about_null, is_negated) = (self.takes("IS"), self.takes("NOT"));
        let predicate = if is_about_null {
            self.expect("NULL").map(|()| Expression::IsNull(left.into()))?
        } else if self.takes("IN") {
            Expression::In(left.into(), self.choices()?)
        } else if self.takes("LIKE") {
            Expression::Like(left.into(), self.pattern()?)
        } else {
            return if is_negated {
                Err("NOT must be followed by IN or LIKE here".into())
            } else {
                Ok(left)
            };
        };
        Ok(if is_negated { Expression::Not(predicate.into()) } else { predicate })
    }

    fn choices(&mut self) -> Result<Vec<Expression>> {
        self.expect("(")?;
        let mut choices = vec![self.sum()?];
        while self.takes(",") {
            choices.push(self.sum()?);
        }
        self.expect(")").map(|()| choices)
    }

    fn pattern(&mut self) -> Result<Pattern> {
        let pattern = self.text()?;
        let escape = self
            .takes("ESCAPE")
            .then(|| self.text()?.parse().map_err(|_| "an escape is one character".to_owned()));
        Pattern::parse(&pattern, escape.transpose()?)
            .ok_or_else(|| "a pattern ends in its escape".into())
    }

    fn text(&mut self) -> Result<String> {
        match self.tokens.pop() {
            Some(Token::Literal(Operand::Text(text))) => Ok(text.into()),
            _ => Err("a string in quotes is missing".into()),
        }
    }

    fn sum(&mut self) -> Result<Expression> {
        self.chain(&["+", "-"], |parser| parser.chain(&["*", "/", "%"], Self::signed))
    }

    fn chain(
        &mut self,
        signs: &[&str],
        operand: fn(&mut Self) -> Result<Expression>,
    ) -> Result<Expression> {
        let mut left = operand(self)?;
        while let Some(sign) = signs.iter().find(|sign| self.takes(sign)) {
            left = Expression::Arithmetic(sign.as_bytes()[0].into(), [left, operand(self)?].into());
        }
        Ok(left)
    }

    fn signed(&mut self) -> Result<Expression> {
        match [('-', "-"), ('+', "+")].into_iter().find(|(_, sign)| self.takes(sign)) {
            Some((sign, _)) => Ok(Expression::Arithmetic(
                sign,
                [Expression::Literal(Operand::Integer(0)), self.nested(Self::signed)?].into(),
            )),
            None => self.atom(),
        }
    }

    fn atom(&mut self) -> Result<Expression> {
        const KEYWORDS: [&str; 7] = ["AND", "OR", "NOT", "IS", "IN", "LIKE", "ESCAPE"];
        Ok(match self.tokens.pop().ok_or("it ends too early")? {
            Token::Sign("(") => {
                self.nested(Self::or).and_then(|inner| self.expect(")").map(|()| inner))?
            }
            Token::Sign(sign) => return Err(format!("{sign} is out of place")),
            Token::Literal(operand) => Expression::Literal(operand),
            Token::Quoted(section, name) => {
                Expression::Part(part(section.trim_end_matches('.'), &name)?)
            }
            Token::Word(word) => match &*word.to_ascii_uppercase() {
                upper @ ("TRUE" | "FALSE") => Expression::Literal(Operand::Bool(upper == "TRUE")),
                "NULL" => Expression::Literal(Operand::Null),
                "UTC" if self.takes("(") => self.expect(")").map(|()| Expression::Now)?,
                upper if KEYWORDS.contains(&upper) => {
                    return Err(format!("{word} is out of place"));
                }
                _ => Expression::Part(
                    word.split_once('.')
                        .map_or_else(|| part("", &word), |(section, name)| part(section, name))?,
                ),
            },
        })
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Result<Expression>) -> Result<Expression> {
        self.depth += 1;
        let parsed = if self.depth > DEPTH_MAX {
            Err(format!("it may be nested {DEPTH_MAX} deep"))
        } else {
            parse(self)
        };
        self.depth -= 1;
        parsed
    }

    /// Takes the next token if it is this sign or keyword
    fn takes(&mut self, wanted: &str) -> bool {
        let is_wanted = |token: &mut Token| match token {
            Token::Sign(sign) => *sign == wanted,
            Token::Word(word) => word.eq_ignore_ascii_case(wanted),
            _ => false,
        };
        self.tokens.pop_if(is_wanted).is_some()
    }

    fn expect(&mut self, wanted: &str) -> Result<()> {
        self.takes(wanted).then_some(()).ok_or_else(|| format!("{wanted} is missing"))
    }
}

fn part(section: &str, name: &str) -> Result<Part> {
    let part = match section {
        "" | "a" | "application_properties" => Some(Part::Application(name.into())),
        "m" | "message_annotations" => Some(Part::Annotation(name.into())),
        "p" | "properties" => Part::property(name),
        "h" | "header" => (name == "priority").then_some(Part::Priority),
        _ => None,
    };
    part.ok_or_else(|| format!("a message has no {section}.{name}"))
}

#[cfg(test)]
mod tests {
    use arneb_amqp10::descriptor::{APPLICATION_PROPERTIES, PROPERTIES};
    use arneb_amqp10::{Descriptor, Fields, Sections, Value};

    use super::*;

    #[test]
    fn conditions_hold_as_in_sql() {
        let mut bytes = Vec::new();
        Fields::described(&mut bytes, PROPERTIES).all([
            Value::Ulong(7),
            Value::Binary(b"\x01\xff"),
            Value::Null,
            "it's 100%".into(),
        ]);
        Descriptor::Code(APPLICATION_PROPERTIES).encode(&mut bytes);
        Fields::map(&mut bytes).all([
            "n".into(),
            Value::Int(10),
            "a b".into(),
            Value::Double(1.5),
            "ok".into(),
            Value::Bool(true),
        ]);
        let message = Sections::decode_head(&bytes).unwrap();
        let holds = |text| {
            parse(text).unwrap_or_else(|error| panic!("{text}: {error}")).holds_for(&message)
        };
        for text in [
            "n = 10 AND [a b] < 2 and ok",
            "n + 2 * 3 = 16 AND n / 4 = 2.5 AND n % 4 = 2 AND -n < -1e0",
            "h.priority = 4 AND p.message_id IN (1, 7) AND p.user_id = 0x01FF",
            "p.subject LIKE 'it''s 1_0!%' ESCAPE '!' AND p.subject NOT LIKE '%x%'",
            "missing IS NULL AND n IS NOT NULL AND (missing = 1 OR ok) AND NOT (missing = 1 AND FALSE)",
            "UTC() > 1700000000000 AND a.n <> 3",
        ] {
            assert!(holds(text), "{text}");
        }
        for text in [
            "missing = 1",
            "NOT missing = 1",
            "n = '10'",
            "n / 0 = 1",
            "missing NOT IN (1)",
            "n",
            "n LIKE '1%'",
        ] {
            assert!(!holds(text), "{text}");
        }
        let (deep, long) = ("(".repeat(40) + "1" + &")".repeat(40), "1+".repeat(300) + "1");
        for text in
            ["", "n =", "n = 'a", "p.nothing = 1", "n LIKE 1", "n NOT 1", "1 2", "é§", &deep, &long]
        {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
