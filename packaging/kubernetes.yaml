# A cluster of three nodes, for Kubernetes 1.28 or later. Set `image` to your own, and then:
#
#   kubectl create secret generic arneb --from-literal=cluster-secret="$(openssl rand -hex 32)" \
#     --from-literal=admin-password=...
#   kubectl apply -f packaging/kubernetes.yaml

# For clients. It leads only to nodes that can serve.
apiVersion: v1
kind: Service
metadata:
  name: arneb
  labels: &labels
    app.kubernetes.io/name: arneb
spec:
  selector: *labels
  ports:
    - {name: amqp, port: 5672, targetPort: amqp}
    - {name: http, port: 15672, targetPort: http}
---
# Gives each node its name, and Prometheus its targets.
apiVersion: v1
kind: Service
metadata:
  name: arneb-nodes
  labels: &labels
    app.kubernetes.io/name: arneb
spec:
  clusterIP: None
  # No node is ready until it has found the others.
  publishNotReadyAddresses: true
  selector: *labels
  ports:
    - {name: cluster, port: 25672, targetPort: cluster}
    - {name: metrics, port: 15692, targetPort: metrics}
---
# Two nodes are a majority.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: arneb
  labels: &labels
    app.kubernetes.io/name: arneb
spec:
  maxUnavailable: 1
  selector:
    matchLabels: *labels
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: arneb
  labels: &labels
    app.kubernetes.io/name: arneb
spec:
  serviceName: arneb-nodes
  # ARNEB_CLUSTER lists the same nodes. To change them, see docs/cluster.md.
  replicas: 3
  # One at a time, the first would wait for a majority for ever.
  podManagementPolicy: Parallel
  # In a rolling update, a node gets this long to catch up before the next one stops.
  minReadySeconds: 15
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      # The service's links would be variables that begin with ARNEB_, as settings do.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        # Two nodes on one machine would fail together. Drop this to try the cluster on one machine.
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: *labels
      containers:
        - name: arneb
          image: arneb:0.2.0
          args: [arneb, broker]
          env:
            - name: ARNEB_NODE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            - name: ARNEB_CLUSTER
              value: 0=arneb-0.arneb-nodes:25672,1=arneb-1.arneb-nodes:25672,2=arneb-2.arneb-nodes:25672
            - {name: ARNEB_CLUSTER_LISTEN, value: "0.0.0.0:25672"}
            - {name: ARNEB_CLUSTER_SECRET_FILE, value: /etc/arneb/cluster-secret}
            - {name: ARNEB_LISTEN, value: "0.0.0.0:5672"}
            - {name: ARNEB_HTTP, value: "0.0.0.0:15672"}
            - {name: ARNEB_PROMETHEUS, value: "0.0.0.0:15692"}
            - {name: ARNEB_DATA_DIR, value: /var/lib/rabbitmq/arneb-data}
            - {name: ARNEB_DEFAULT_USER, value: admin}
            - {name: ARNEB_DEFAULT_PASS_FILE, value: /etc/arneb/admin-password}
            - {name: ARNEB_DISK_FREE_LIMIT, value: 1GB}
            - {name: ARNEB_LOG_FORMAT, value: json}
          ports:
            - {name: amqp, containerPort: 5672}
            - {name: http, containerPort: 15672}
            - {name: metrics, containerPort: 15692}
            - {name: cluster, containerPort: 25672}
          # A restart would not bring a majority back, so only the readiness probe asks for one.
          startupProbe:
            exec: {command: [arneb, ctl, ping]}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 900
          livenessProbe:
            exec: {command: [arneb, ctl, ping]}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          # The broker's own memory limit is 60% of this one.
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/rabbitmq}
            - {name: secrets, mountPath: /etc/arneb, readOnly: true}
      volumes:
        - name: secrets
          secret:
            secretName: arneb
            defaultMode: 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
