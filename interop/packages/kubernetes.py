"""The StatefulSet's pods, run by podman as a kubelet would run them."""

import json
import secrets
from typing import Any

from interop.harness import install
from interop.harness.suite import Context
from interop.packages import debian
from interop.packages.image import receive, send
from interop.packages.sandbox import Shell, Story, quoted

MANIFESTS = debian.PACKAGING / "kubernetes.yaml"
_LOGIN = "admin:secret"
_INDEX = "metadata.labels['apps.kubernetes.io/pod-index']"


def _objects() -> list[Any]:
    to_json = "import json, sys, yaml; json.dump(list(yaml.safe_load_all(sys.stdin)), sys.stdout)"
    python = install.venv("yaml", "pyyaml==6.0.3") / "python"
    return list(json.loads(Shell()(f"{quoted(python, '-c', to_json)} <{quoted(MANIFESTS)}")))


class StatefulSet:
    """A pod gets a new address at each start, and one hosts file stands in for DNS."""

    def __init__(self, context: Context, sh: Shell) -> None:
        self._sh, self._folder = sh, context.new_folder("pods")
        objects = _objects()
        (ours,) = (it for it in objects if it["kind"] == "StatefulSet")
        (headless,) = (it for it in objects if it["spec"].get("clusterIP") == "None")
        self._domain = ours["spec"]["serviceName"]
        assert headless["metadata"]["name"] == self._domain
        assert headless["spec"]["publishNotReadyAddresses"]
        self.pods = [f"{ours['metadata']['name']}-{it}" for it in range(ours["spec"]["replicas"])]
        self.addresses: dict[str, str] = {}
        self._pod = ours["spec"]["template"]["spec"]
        (self._container,) = self._pod["containers"]
        self._starts = 0

        (secret := self._folder / "secret").mkdir()
        (secret / "cluster-secret").write_text(secrets.token_hex(32))
        (secret / "admin-password").write_text("secret")
        sh("podman network create --subnet 192.0.2.0/24 pods")

    def start(self, pod: str) -> None:
        self._starts += 1
        self.addresses[pod] = f"192.0.2.{10 + self._starts}"
        hosts = "".join(f"{ip} {name}.{self._domain}\n" for name, ip in self.addresses.items())
        (self._folder / "hosts").write_text(hosts)

        user, limits = self._pod["securityContext"], self._container["securityContext"]
        options = ["--name", pod, "--hostname", pod, "--network=pods", "--ip", self.addresses[pod]]
        options += ["--no-hosts", f"--volume={self._folder}/hosts:/etc/hosts:ro"]
        options += [f"--user={user['runAsUser']}:{user['runAsGroup']}", "--read-only-tmpfs=false"]
        options += [f"--read-only={limits['readOnlyRootFilesystem']}"]
        options += [f"--cap-drop={it}" for it in limits["capabilities"]["drop"]]
        options += [self._mount(pod, it) for it in self._container["volumeMounts"]]
        fields = {_INDEX: str(self.pods.index(pod))}
        for it in self._container["env"]:
            value = it.get("value") or fields[it["valueFrom"]["fieldRef"]["fieldPath"]]
            options.append(f"--env={it['name']}={value}")
        image, arguments = self._container["image"], self._container["args"]
        self._sh(quoted("podman", "run", "-d", "--pull=never", *options, image, *arguments))

    def delete(self, pod: str) -> None:
        self._sh(f"podman stop --time {self._pod['terminationGracePeriodSeconds']} {pod}")
        self._sh.prints(f"podman inspect -f '{{{{.State.ExitCode}}}}' {pod}", "0")
        self._sh(f"podman rm {pod}")

    def probe(self, pod: str, kind: str) -> str:
        """The command that succeeds if the pod passes its probe of that kind."""
        probe = self._container[f"{kind}Probe"]
        if "exec" in probe:
            return quoted("podman", "exec", pod, *probe["exec"]["command"])
        request = probe["httpGet"]
        ports = {it["name"]: it["containerPort"] for it in self._container["ports"]}
        return f"curl -fsS -m 5 {self.addresses[pod]}:{ports[request['port']]}{request['path']}"

    def _mount(self, pod: str, mount: Any) -> str:
        """A volume belongs to root, and to the group that fsGroup names."""
        secret = {it["name"]: it["secret"] for it in self._pod["volumes"]}.get(mount["name"])
        source = self._folder / ("secret" if secret else pod)
        if secret:
            self._sh(f"chmod {secret['defaultMode']:o} {quoted(source)}/*")
        else:
            self._sh(f"install -d -m 2775 {quoted(source)}")
        self._sh(f"chgrp -R {self._pod['securityContext']['fsGroup']} {quoted(source)}")
        return f"--volume={source}:{mount['mountPath']}:{'ro' if mount.get('readOnly') else 'rw'}"


def run(context: Context, sh: Shell) -> Story:
    story, nodes = Story(context), StatefulSet(context, sh)
    first, second, third = nodes.pods

    @story.step
    def a_pod_with_no_majority_is_alive_and_not_ready() -> None:
        nodes.start(first)
        sh.eventually(nodes.probe(first, "startup"))
        sh(nodes.probe(first, "liveness"))
        sh.fails(nodes.probe(first, "readiness"), "503")

    @story.step
    def three_pods_become_ready_as_one_cluster_with_no_guest() -> None:
        nodes.start(second)
        nodes.start(third)
        for pod in nodes.pods:
            sh.eventually(nodes.probe(pod, "readiness"))
            sh(f"curl -fsS {nodes.addresses[pod]}:15692/metrics")
        sh(send("first", login=_LOGIN, host=nodes.addresses[first]))
        sh.prints(receive(login=_LOGIN, host=nodes.addresses[third]), "first")
        sh.prints(f"podman exec {second} arneb ctl -s list_users | cut -f1", "admin")

    @story.step
    def a_rolling_update_to_new_addresses_keeps_the_messages() -> None:
        for pod, other in zip(reversed(nodes.pods), (first, third, second), strict=True):
            nodes.delete(pod)
            sh(send(pod, login=_LOGIN, host=nodes.addresses[other]))
            nodes.start(pod)
            sh.eventually(nodes.probe(pod, "readiness"))
        for pod in reversed(nodes.pods):
            sh.prints(receive(login=_LOGIN, host=nodes.addresses[pod]), pod)

    return story
