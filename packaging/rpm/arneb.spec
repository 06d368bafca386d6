# scripts/package defines arneb_version, arneb_release and tree, the folder of finished files.
Name:           arneb
Version:        %{arneb_version}
Release:        %{arneb_release}
Summary:        Message broker for RabbitMQ's clients, and volume service
License:        Apache-2.0
Requires(pre):  shadow-utils
Recommends:     ca-certificates
Provides:       user(arneb)
Provides:       group(arneb)

%description
Arneb is OpenStack's messaging stack in one binary: an AMQP 0-9-1 broker that
works in RabbitMQ's place, tools for oslo.messaging's RPC, and a block storage
service with Cinder's API.

Installing it starts nothing. The unit arneb.service runs the broker.

%install
cp -a %{tree}/. %{buildroot}

%pre -f %{_sourcedir}/arneb.preinst

%preun
if [ "$1" = 0 ]; then
  systemctl disable --now arneb.service >/dev/null 2>&1 || :
fi

%posttrans
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || :
  # A cluster's node is not started until it has a majority, and rpm must not wait for ever.
  timeout 120 systemctl try-restart arneb.service || :
fi

%files
%license /usr/share/licenses/arneb
%doc /usr/share/doc/arneb
%dir /etc/arneb
%config(noreplace) /etc/arneb/arneb.toml
/usr/bin/arneb
/usr/lib/systemd/system/arneb.service
/usr/share/bash-completion/completions/arneb
/usr/share/fish/vendor_completions.d/arneb.fish
/usr/share/zsh/site-functions/_arneb
/usr/share/man/man*/*
