//! The metrics of shovels and federation.

use arneb_links::{Kind, Report, State};

use super::text::{Family, Labels, Page};

#[rustfmt::skip]
const OF_EACH: &[Family<Report>] = &[
    ("arneb_link_running", "Whether a shovel or a federation link is connected", |it| (it.state == State::Running).into()),
    ("arneb_link_messages_total", "Messages that it has moved", |it| it.moved_count),
    ("arneb_link_failures_total", "How often it has failed, or could not connect", |it| it.failure_count),
];

/// `is_named` says whether the client may see a link's name
pub(super) fn write(page: &mut Page, reports: Vec<Report>, is_named: impl Fn(&Report) -> bool) {
    if reports.is_empty() {
        return;
    }
    let counts = |is_shovel: bool| {
        let own = || reports.iter().filter(move |it| (it.key.kind == Kind::Shovel) == is_shovel);
        [State::Starting, State::Running, State::Failed].map(|state| {
            let labels =
                Labels::new(&[("status", crate::api::links::state_name(state, is_shovel))]);
            (labels, own().filter(|it| it.state == state).count() as u64)
        })
    };
    page.each(&[("rabbitmq_shovel_dynamic", "Shovels", |&count| count)], &counts(true));
    page.each(&[("rabbitmq_federation_links", "Federation links", |&count| count)], &counts(false));
    let named = reports.into_iter().filter(|it| is_named(it)).map(|it| {
        let key = &it.key;
        let labels = [
            ("vhost", &*key.vhost),
            ("type", key.kind.name()),
            ("name", &key.name),
            ("upstream", &key.upstream),
            ("upstream_name", &key.upstream_name),
        ];
        (Labels::new(&labels), it)
    });
    page.each(OF_EACH, &Vec::from_iter(named));
}
