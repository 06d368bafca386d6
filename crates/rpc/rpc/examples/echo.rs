//! The smallest service.
//!
//! ```sh
//! cargo run -p arneb-rpc --example echo
//! arneb rpc call echo echo '{"text": "hello"}'
//! ```

use std::process::ExitCode;
use std::sync::Arc;

use arneb_rpc::service::{Manager, NoSettings, Setup, launch};
use arneb_rpc::{Endpoint, Failure, Incoming};

arneb_rpc::interface! {
    #[rpc(client = EchoClient, version = "1.0")]
    trait Echo {
        call fn echo(text: String) -> String;
    }
}

struct Parrot;

impl Echo for Parrot {
    async fn echo(&self, _: &Incoming, text: String) -> Result<String, Failure> {
        Ok(text)
    }
}

impl Manager for Parrot {
    fn endpoints(self: Arc<Self>) -> Vec<Endpoint> {
        vec![self.endpoint()]
    }
}

fn main() -> ExitCode {
    launch("echo", "echo", async |_: Setup<NoSettings>| Ok(Parrot))
}
