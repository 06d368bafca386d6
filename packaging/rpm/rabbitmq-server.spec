# scripts/package defines what it does for arneb.spec, and rabbitmq_version.
Name:           rabbitmq-server
# The epoch keeps an upgrade from replacing Arneb with a later RabbitMQ, which cannot read its data.
Epoch:          1
Version:        %{rabbitmq_version}
Release:        1.arneb%{arneb_version}.%{arneb_release}
Summary:        Arneb under RabbitMQ's names (this is not RabbitMQ)
License:        Apache-2.0
BuildArch:      noarch
Requires:       arneb = %{arneb_version}-%{arneb_release}
Requires:       util-linux
Requires(pre):  shadow-utils
Recommends:     logrotate
Provides:       user(rabbitmq)
Provides:       group(rabbitmq)

%description
This package runs the Arneb message broker with RabbitMQ's commands, user,
folders, configuration files and systemd unit, so that tools which deploy
RabbitMQ deploy Arneb.

It cannot read RabbitMQ's data, and never deletes it.

%install
cp -a %{tree}/. %{buildroot}
mkdir -p %{buildroot}/etc/rabbitmq %{buildroot}/var/lib/rabbitmq/mnesia %{buildroot}/var/log/rabbitmq

%pre -f %{_sourcedir}/rabbitmq-server/preinst

%preun
if [ "$1" = 0 ]; then
  systemctl disable --now rabbitmq-server.service >/dev/null 2>&1 || :
fi

%posttrans
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || :
  # A cluster's node is not started until it has a majority, and rpm must not wait for ever.
  timeout 120 systemctl try-restart rabbitmq-server.service || :
fi

%files
%license /usr/share/licenses/rabbitmq-server
%config(noreplace) /etc/default/rabbitmq-server
%config(noreplace) /etc/logrotate.d/rabbitmq-server
%dir %attr(2755, root, rabbitmq) /etc/rabbitmq
%dir %attr(0755, rabbitmq, rabbitmq) /var/lib/rabbitmq
%dir %attr(0750, rabbitmq, rabbitmq) /var/lib/rabbitmq/mnesia
%dir %attr(0750, rabbitmq, rabbitmq) /var/log/rabbitmq
/usr/lib/rabbitmq
/usr/lib/systemd/system/rabbitmq-server.service
/usr/sbin/rabbitmq*
/usr/share/man/man*/*
