#!/usr/bin/env bash
# The image's entry point. It has the name and the duties of the one in RabbitMQ's official image.
set -euo pipefail

# Started as root, a broker first takes its volume and then becomes the user rabbitmq.
if [[ $EUID == 0 && ($1 == rabbitmq* || $1 == arneb) ]]; then
  if [[ $1 == rabbitmq-server || $1 == arneb ]]; then
    find /var/lib/rabbitmq ! -user rabbitmq -exec chown --no-dereference rabbitmq {} +
  fi
  exec setpriv --reuid rabbitmq --regid rabbitmq --init-groups "$0" "$@"
fi

# The official image refuses these too. To pass over them would leave a broker with no TLS, or with guest.
for name in RABBITMQ_DEFAULT_{USER,PASS}_FILE RABBITMQ_VM_MEMORY_HIGH_WATERMARK \
  RABBITMQ_{,MANAGEMENT_}SSL_{CACERTFILE,CERTFILE,DEPTH,FAIL_IF_NO_PEER_CERT,KEYFILE,VERIFY}; do
  if [[ ${!name:-} ]]; then
    echo "$name is no longer read: put that setting in a file in /etc/rabbitmq/conf.d" >&2
    exit 2
  fi
done

if [[ $HOSTNAME == *.* ]]; then
  export RABBITMQ_USE_LONGNAME=${RABBITMQ_USE_LONGNAME:-true}
fi

# Every client of a container is remote. So guest is let in, but only if the variables ask for that user.
# A folder that is mounted, or cannot be written, is left as it is.
folder=/etc/rabbitmq/conf.d
if [[ ${RABBITMQ_DEFAULT_USER:-${RABBITMQ_DEFAULT_PASS:+guest}} == guest &&
  -w $folder && $(stat --format %m $folder) == / && ! -e $folder/11-guest.conf ]]; then
  echo "loopback_users.guest = false" >$folder/11-guest.conf
fi

exec "$@"
