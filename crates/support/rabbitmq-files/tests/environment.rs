//! The variables, `rabbitmq-env.conf` and the cookie, with real files and a real shell.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use arneb_rabbitmq_files::{Environment, Error};

fn load(root: &Path, file: &str, variables: &[(&str, &str)]) -> Result<Environment, Error> {
    fs::create_dir_all(root.join("etc/rabbitmq")).unwrap();
    fs::write(root.join("etc/rabbitmq/rabbitmq-env.conf"), file).unwrap();
    let places = ["SYS_PREFIX", "HOME"].map(|name| (name.into(), root.into()));
    let variables = variables.iter().map(|(name, value)| (name.into(), value.into()));
    Environment::from_variables(variables.chain(places))
}

#[test]
fn the_file_is_a_shell_script_however_it_was_saved() {
    let root = tempfile::tempdir().unwrap();
    let file = "\u{feff}NODENAME=\"bunny@$(echo one)\" # ours\r\necho hello\r\nno_such_command\r\n\
        export RABBITMQ_NODE_PORT='5680'\r\nif true; then MNESIA_BASE=$DISK/mq; fi\r\nfalse";
    let environment = load(root.path(), file, &[("DISK", "/srv")]).unwrap();
    assert_eq!(environment.node_name().to_string(), "bunny@one");
    assert_eq!(environment.dist_port(), 25680);
    assert_eq!(environment.data_dir(), Path::new("/srv/mq/bunny@one"));
    assert_eq!(environment.pid_file(), Path::new("/srv/mq/bunny@one.pid"));
    let other = environment.with_node_name("hare@two").unwrap();
    assert_eq!(other.data_dir(), Path::new("/srv/mq/hare@two"));
    assert!(other.with_node_name("../hare@two").is_err());
}

#[test]
fn a_variable_with_the_prefix_wins_and_so_does_an_init_scripts_pid_file() {
    let root = tempfile::tempdir().unwrap();
    let variables = [("RABBITMQ_NODENAME", "outer@one"), ("RABBITMQ_PID_FILE", "/run/outer")];
    let file = "NODENAME=inner@one\nRABBITMQ_PID_FILE=/run/inner\n";
    let environment = load(root.path(), file, &variables).unwrap();
    assert_eq!(environment.node_name().to_string(), "outer@one");
    assert_eq!(environment.pid_file(), Path::new("/run/outer"));
}

#[test]
fn an_error_names_the_file_and_the_line_but_no_value() {
    let root = tempfile::tempdir().unwrap();
    for file in ["A=1\nDEFAULT_PASS=blue(kettle\nB=2\n", "A=1\nNODE_PORT=kettle\n"] {
        let error = load(root.path(), file, &[]).err().unwrap().to_string();
        assert!(error.contains("rabbitmq-env.conf, line 2: "), "{error}");
        assert!(!error.contains("kettle"), "{error}");
    }
}

#[test]
fn a_missing_cookie_is_made_once_and_one_that_others_can_read_is_refused() {
    let root = tempfile::tempdir().unwrap();
    let (environment, path) =
        (load(root.path(), "", &[]).unwrap(), root.path().join(".erlang.cookie"));
    assert!(environment.cookie().is_err());
    let cookie = environment.cookie_or_new().unwrap();
    assert_eq!(environment.cookie_or_new().unwrap().expose(), cookie.expose());
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o400);

    fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
    assert!(environment.cookie().unwrap_err().to_string().contains("by its owner only"));
    let flagged = load(root.path(), "SERVER_ADDITIONAL_ERL_ARGS='+S 2 -setcookie ours'", &[]);
    assert_eq!(flagged.unwrap().cookie().unwrap().expose(), "ours");
}
