//! Reaches the hosts `node-1` and `node-2` of the `compute` example: any one, a named one, and all.
//!
//! ```sh
//! cargo run -p arneb-rpc --example compute_client -- [TRANSPORT_URL]
//! ```

mod compute_api;

use arneb_rpc::{BoxError, Client, Context, Target, Transport};
use compute_api::{ComputeClient, OutOfMemory, TOPIC};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = std::env::args().nth(1).unwrap_or("rabbit://localhost".into());
    let transport = Transport::connect(&url).await?;
    let compute = ComputeClient::new(Client::new(&transport, Target::new(TOPIC)));
    let context = Context::new().with("project_id", "demo");

    let web = compute.boot(&context, "web".into(), 512).await?;
    println!("any host: {} runs on {}", web.name, web.host);

    let node_2 = compute.with_server("node-2");
    let database = node_2.boot(&context, "database".into(), 1024).await?;
    println!("one host: {} runs on {}", database.name, database.host);

    if let Err(error) = node_2.boot(&context, "giant".into(), 1 << 20).await {
        let OutOfMemory { host, free_mib } = error.downcast().ok_or(error)?;
        println!("refused: {host} has {free_mib} MiB left");
    }

    for name in [web.name, database.name] {
        compute.with_fanout().destroy(&context, name.clone()).await?;
        println!("all hosts: destroy {name}");
    }
    transport.close().await;
    Ok(())
}
