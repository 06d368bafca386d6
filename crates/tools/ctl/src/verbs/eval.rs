//! `eval`, for the few fixed expressions that deployment tools and probes give it.

use arneb_control::Phase;
use clap::Subcommand;
use serde_json::{Value, json};

use super::Context;
use super::survey::{Survey, alarms, is_running, members};
use super::users::admits;
use crate::Error;
use crate::cell::{list, plain};

/// The health check that the container image's maintainers publish
const IMAGE_HEALTH_CHECK: &str = "{true,rabbit_app_booted_and_running}=\
    {rabbit:is_booted(node()),rabbit_app_booted_and_running},\
    {[],no_alarms}={rabbit:alarms(),no_alarms},\
    []/=rabbit_networking:active_listeners(),rabbitmq_node_is_healthy.";
/// Puppet's test of a password
const LOGIN_CHECK: &str =
    r#"rabbit_access_control:check_user_pass_login(list_to_binary(""),list_to_binary(""))."#;

#[derive(Subcommand)]
pub(crate) enum Verb {
    /// Answer one of the fixed Erlang expressions that deployment tools use
    Eval { expression: String },
}

impl Verb {
    pub(super) fn run(self, context: &mut Context<'_>) -> Result<(), Error> {
        let Self::Eval { expression } = self;
        let (text, value) = evaluate(context, &expression)?;
        context.out.result(&text, &json!({"result": "ok", "value": value}))
    }
}

/// Returns the answer as Erlang prints it, and as JSON
fn evaluate(context: &Context<'_>, expression: &str) -> Result<(String, Value), Error> {
    let truth = |holds: bool| (holds.to_string(), holds.into());
    let term = |text: String| (text.clone(), text.into());
    let names = |chosen: fn(&Value) -> bool| {
        let members = members(context)?;
        let names =
            Vec::from_iter(members.iter().filter(|it| chosen(it)).map(|it| plain(&it["name"])));
        Ok((list(names.iter().map(|name| atom(name)), ","), names.into()))
    };
    let (outline, strings) = split(expression).unwrap_or_default();
    match (&*outline, &strings[..]) {
        ("node().", _) => context.node_name().map(|name| (atom(&name), name.into())),
        ("rabbit:is_running().", _) => Ok(truth(context.phase()? == Phase::Serving)),
        ("rabbit_nodes:reached_target_cluster_size().", _) => {
            Ok(truth(context.is_healthy(&["reached-target-cluster-size"])?))
        }
        ("rabbit_nodes:cluster_name().", _) => {
            let name = context.api.at(&["cluster-name"]).get::<Value>()?["name"].take();
            Ok((format!("<<{name}>>"), name))
        }
        ("rabbit_nodes:list_members()." | "rabbit_mnesia:cluster_nodes(all).", _) => {
            names(|_| true)
        }
        (
            "rabbit_nodes:list_running()."
            | "rabbit_nodes:all_running()."
            | "rabbit_mnesia:cluster_nodes(running).",
            _,
        ) => names(is_running),
        ("rabbit:alarms().", _) => {
            let survey = Survey::take(context)?;
            let raised = alarms(survey.node()).map(|alarm| {
                format!("{{resource_limit,{},{}}}", plain(&alarm["resource"]), atom(&survey.name))
            });
            Ok(term(list(raised, ",")))
        }
        (IMAGE_HEALTH_CHECK, _) => {
            context.require_health(&["virtual-hosts"])?;
            context.require_health(&["local-alarms"])?;
            Ok(term("rabbitmq_node_is_healthy".to_owned()))
        }
        (LOGIN_CHECK, [user, password]) => {
            let name = format!("<<{}>>", json!(user));
            Ok(term(match admits(context.api, user, password)? {
                true => format!("{{ok,{{user,{name}}}}}"),
                false => {
                    format!("{{refused,{name},\"user '~ts' - invalid credentials\",[{name}]}}")
                }
            }))
        }
        // The expression is not repeated, since it may hold a password.
        _ => Err(Error::Unsupported {
            verb: "this expression",
            reason: "Arneb has no Erlang, and answers only those that its manual lists",
        }),
    }
}

/// Takes out the white space and the contents of strings, and returns the rest and those contents
///
/// `None` for a string that is not closed, or that has an escape other than `\"` and `\\`.
fn split(expression: &str) -> Option<(String, Vec<String>)> {
    let (mut outline, mut strings) = (String::new(), Vec::new());
    let mut characters = expression.chars();
    while let Some(character) = characters.next() {
        if character != '"' {
            outline.extend((!character.is_whitespace()).then_some(character));
            continue;
        }
        let mut string = String::new();
        loop {
            match characters.next()? {
                '"' => break,
                '\\' => string.push(characters.next().filter(|it| matches!(it, '"' | '\\'))?),
                other => string.push(other),
            }
        }
        outline.push_str("\"\"");
        strings.push(string);
    }
    Some((outline, strings))
}

fn atom(name: &str) -> String {
    let is_bare = name.starts_with(|it: char| it.is_ascii_lowercase())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || "_@".contains(it));
    if is_bare { name.to_owned() } else { format!("'{name}'") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_password_comes_out_of_its_string_and_no_fragment_passes_for_the_expression() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let length = random.usize(..8);
            let password: String = (0..length)
                .filter_map(|_| random.choice(['"', '\\', ' ', ')', 'é', 'a']))
                .collect();
            let quoted = password.replace('\\', r"\\").replace('"', "\\\"");
            let expression = format!(
                "rabbit_access_control:check_user_pass_login(list_to_binary(\"a b\"),\n \
                 list_to_binary(\"{quoted}\"))."
            );
            assert_eq!(
                split(&expression),
                Some((LOGIN_CHECK.into(), vec!["a b".into(), password]))
            );
            let cut = expression.floor_char_boundary(random.usize(..expression.len()));
            assert!(split(&expression[..cut]).is_none_or(|(outline, _)| outline != LOGIN_CHECK));
        }
    }
}
