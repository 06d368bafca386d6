//! A compute-style service, with settings, notifications, a periodic task and its own exception.
//!
//! Start two hosts, and then run a client in Rust or in Python:
//!
//! ```sh
//! cargo run -p arneb-rpc --example compute -- --host node-1 &
//! cargo run -p arneb-rpc --example compute -- --host node-2 &
//! cargo run -p arneb-rpc --example compute_client
//! python crates/rpc/rpc/examples/compute_client.py
//! ```

mod compute_api;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use arneb_rpc::notify::Notifier;
use arneb_rpc::service::{Manager, Periodic, Setup, launch};
use arneb_rpc::{BoxError, Context, Endpoint, Failure, Incoming, Timestamp};
use compute_api::{Compute, Instance, OutOfMemory, TOPIC};
use tracing::info;

/// The `[settings]` table of the file that `--config` names
#[derive(serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    memory_mib: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self { memory_mib: 4096 }
    }
}

struct Host {
    name: String,
    memory_mib: u32,
    instances: Mutex<BTreeMap<String, Instance>>,
    notifier: Notifier,
}

impl Compute for Host {
    async fn boot(
        &self,
        request: &Incoming,
        name: String,
        memory_mib: u32,
    ) -> Result<Instance, Failure> {
        let instance =
            Instance { name, host: self.name.clone(), memory_mib, booted_at: Timestamp::now() };
        self.claim_memory(&instance)?;
        info!(name = instance.name, "booted");
        self.notifier.info(request, "instance.create.end", &instance).await?;
        Ok(instance)
    }

    async fn list_instances(&self, _: &Incoming) -> Result<Vec<Instance>, Failure> {
        Ok(self.instances().values().cloned().collect())
    }

    // A cast may come again after a crash, so running it twice must do no harm.
    async fn destroy(&self, _: &Incoming, name: String) -> Result<(), Failure> {
        if self.instances().remove(&name).is_some() {
            info!(name, "destroyed");
        }
        Ok(())
    }
}

impl Manager for Host {
    fn endpoints(self: Arc<Self>) -> Vec<Endpoint> {
        vec![self.endpoint()]
    }

    fn periodic_tasks(&self) -> Vec<Periodic<Self>> {
        vec![Periodic::new("audit", Duration::from_secs(60), Self::audit).run_immediately()]
    }

    async fn reload(&self) -> Result<(), BoxError> {
        info!(instances = self.instances().keys().len(), "reloaded");
        Ok(())
    }
}

impl Host {
    async fn audit(self: Arc<Self>, _: Context) -> Result<(), BoxError> {
        info!(free_mib = self.free_mib(&self.instances()), "audited");
        Ok(())
    }

    fn claim_memory(&self, instance: &Instance) -> Result<(), OutOfMemory> {
        let mut instances = self.instances();
        let free_mib = self.free_mib(&instances);
        if instance.memory_mib > free_mib {
            return Err(OutOfMemory { host: self.name.clone(), free_mib });
        }
        instances.insert(instance.name.clone(), instance.clone());
        Ok(())
    }

    fn free_mib(&self, instances: &BTreeMap<String, Instance>) -> u32 {
        self.memory_mib - instances.values().map(|instance| instance.memory_mib).sum::<u32>()
    }

    fn instances(&self) -> MutexGuard<'_, BTreeMap<String, Instance>> {
        self.instances.lock().expect("nothing panics while it holds the lock")
    }
}

fn main() -> ExitCode {
    launch("example-compute", TOPIC, async |setup: Setup<Settings>| {
        let name = setup.identity.host;
        let notifier = Notifier::new(&setup.transport, format!("compute.{name}"));
        Ok(Host {
            name,
            memory_mib: setup.settings.memory_mib,
            instances: Mutex::default(),
            notifier,
        })
    })
}
