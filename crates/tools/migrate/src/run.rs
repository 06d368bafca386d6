//! One run, from the first look at both brokers to the report.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::api::{Api, Overview};
use crate::definitions::Definitions;
use crate::dial::Dialer;
use crate::job::Context;
use crate::report::{Many, Progress, Report};
use crate::survey::Survey;
use crate::target::Target;
use crate::{Error, Migrate, cautions, crew};

/// Dead letters and returned deliveries can reach a queue after it was emptied. With publishers still
/// at the source that never ends, so a run looks only this often
const ROUNDS_MAX: usize = 3;
/// RabbitMQ counts a consumer for a moment after its connection has closed
const LEAVING: Duration = Duration::from_millis(200);

pub(crate) async fn run(
    settings: Migrate,
    interrupt: Arc<AtomicBool>,
    out: &mut dyn Write,
) -> Result<(), Error> {
    let ca_file = settings.ca_file.as_deref();
    let source = Api::new("--from", &settings.from, ca_file)?;
    let target = Api::new("--to", &settings.to, ca_file)?;
    let (overview, target_overview) = tokio::try_join!(source.overview(), target.overview())?;
    check_ends(&overview, &target_overview)?;
    let dialer = Dialer::new(&source, &overview, settings.from_amqp.as_deref(), ca_file)?;
    let (target, progress) = (Target(target), Progress::default());
    let context = Arc::new(Context { source: source.clone(), dialer, target, progress, interrupt });
    let mut run = Run { settings, source, context, report: Report(out) };

    eprintln!("reading {}", run.source.address());
    let survey = Survey::take(&run.source, &run.context.dialer, &run.settings).await?;
    run.copy_definitions([&overview, &target_overview], &survey).await?;
    match run.settings {
        Migrate { definitions_only: true, .. } => Ok(()),
        Migrate { dry_run: true, .. } => run.foretell(&survey),
        _ => run.move_messages(survey).await,
    }
}

fn check_ends(source: &Overview, target: &Overview) -> Result<(), Error> {
    match target.implementation {
        None => Err(Error::NotArneb),
        Some(_) if source == target => Err(Error::SameBroker),
        Some(_) => Ok(()),
    }
}

struct Run<'a> {
    settings: Migrate,
    source: Api,
    context: Arc<Context>,
    report: Report<'a>,
}

impl Run<'_> {
    async fn copy_definitions(
        &mut self,
        [overview, target_overview]: [&Overview; 2],
        survey: &Survey,
    ) -> Result<(), Error> {
        let mut definitions = Definitions::export(&self.source).await?;
        definitions.narrow_to(&self.settings.vhosts)?;
        definitions.drop_queues(&survey.passing().map(|queue| queue.full_name()).collect());
        definitions.state_types(survey.queues.values().flatten());
        let mut warnings = Vec::from_iter(cautions::of_protocols(overview, target_overview));
        warnings.extend(cautions::of_protocol_state(overview));
        warnings.extend(cautions::of_delays(&definitions));
        warnings.extend(cautions::of_passing_queues(survey.passing()));
        warnings.extend(cautions::of_ages(survey.jobs.iter()));
        warnings.extend(self.spare_login(&mut definitions));

        let verdict = self.context.target.check(&definitions).await?;
        self.report.list("warning", &[verdict.warnings, warnings].concat())?;
        self.report.list("refused", &verdict.faults)?;
        if !verdict.faults.is_empty() {
            return Err(Error::Refused);
        }
        let lists = [
            ("vhosts", "vhost"),
            ("users", "user"),
            ("policies", "policy"),
            ("exchanges", "exchange"),
            ("queues", "queue"),
            ("bindings", "binding"),
        ];
        let counts =
            lists.map(|(list, noun)| Many(definitions.list(list).len() as u64, noun).to_string());
        if !self.settings.dry_run {
            self.context.target.define(definitions).await?;
        }
        let verb = if self.settings.dry_run { "Would copy" } else { "Copied" };
        Ok(self.report.say(format_args!("{verb} the definitions of {}.", counts.join(", ")))?)
    }

    /// The source's user of the same name would lock this run out, and the next
    fn spare_login(&self, definitions: &mut Definitions) -> Option<String> {
        let login @ (user, _) = self.context.target.0.login();
        (login != self.source.login() && definitions.drop_user(user)).then(|| {
            format!("user '{user}' keeps the password and tags that it has at the target, since --to logs in as it")
        })
    }

    fn foretell(&mut self, survey: &Survey) -> Result<(), Error> {
        self.report.list("warning", &survey.obstacles())?;
        let stream_count = survey.jobs.iter().filter(|job| job.queue.is_stream()).count() as u64;
        let queues = Many(survey.jobs.len() as u64 - stream_count, "queue");
        let (messages, streams) =
            (Many(survey.waiting_count(), "message"), Many(stream_count, "stream"));
        self.report
            .say(format_args!("Would move {messages} from {queues}, and copy {streams}."))?;
        Ok(self.report.say("Nothing was changed.")?)
    }

    async fn move_messages(&mut self, mut survey: Survey) -> Result<(), Error> {
        let context = self.context.clone();
        let (waiting_count, in_use_count) = (survey.waiting_count(), survey.in_use_count);
        let outcome = tokio::select! {
            outcome = self.work_off(&mut survey) => outcome,
            never = context.progress.show(waiting_count) => never,
        };
        let Progress { moved, copied, .. } = &context.progress;
        let [moved, copied] = [moved, copied].map(|count| Many(count.load(Relaxed), "message"));
        self.report
            .say(format_args!("Moved {moved} from queues, and copied {copied} from streams."))?;
        outcome?;
        if in_use_count > 0 {
            let queues = Many(in_use_count, "queue");
            self.report.say(format_args!(
                "Clients still consume from {queues} at the source. Run this again once they have left."
            ))?;
        }
        let left = survey.left_behind();
        self.report.list("left", &left)?;
        if left.is_empty() { Ok(()) } else { Err(Error::Unfinished) }
    }

    async fn work_off(&mut self, survey: &mut Survey) -> Result<(), Error> {
        for _ in 0..ROUNDS_MAX {
            if survey.jobs.is_empty() && survey.busy.is_empty() {
                break;
            }
            let findings = crew::work(&self.context, std::mem::take(&mut survey.jobs)).await?;
            if self.context.interrupt.load(Relaxed) {
                return Err(Error::Interrupted);
            }
            let renumbered = findings.renumbered.iter().map(|stream| {
                format!("stream {stream} has newer messages at the target, so the copies follow them under new offsets")
            });
            self.report.list("warning", &Vec::from_iter(renumbered))?;
            survey.give_up(findings.failed);
            if !survey.busy.is_empty() {
                tokio::time::sleep(LEAVING).await;
            }
            survey.recount(&self.context.dialer).await?;
        }
        Ok(())
    }
}
