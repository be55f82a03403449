image:
  # A released chart names its image. From a checkout, build the Dockerfile, push it, and name it here.
  repository: sluice
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# One replica leads. All of them serve admission.
replicas: 2

leadership:
  # A standby takes over when the Lease has not changed for this long.
  leaseSeconds: 12
  # The leader exits when it has not renewed the Lease for this long.
  renewDeadlineSeconds: 10
  # How often a standby looks at the Lease.
  retrySeconds: 0.5
  # The longest that a stopping leader waits for its calls.
  drainSeconds: 20
  # How long a stopping replica still serves admission, while its Service catches up.
  lingerSeconds: 5

webhook:
  # The pod's port, which the API server calls. The firewall of a private GKE cluster admits 10250.
  port: 9443
  # For a control plane that has no route to pods. Every port of the operator is then open on its node.
  hostNetwork: false

# The pod's port for probes and metrics.
httpPort: 8080

helmTest:
  # Where `helm test` runs its workflow. By default the first plain name in watch.namespaces, or with none, default.
  namespace: ""
  # How long the workflow may take. Keep it under the --timeout of `helm test`, which is 300 s by default.
  timeoutSeconds: 120

podDisruptionBudget:
  # With more than one replica, evictions take one at a time.
  enabled: true

flowSchemas:
  # Puts the Lease and admission's access reviews in the API server's priority levels leader-election and workload-high.
  # Whoever installs the chart then needs the right to manage FlowSchemas.
  enabled: false

networkPolicy:
  # Closes every port of the operator but those that it serves.
  enabled: false
  # NetworkPolicy peers that may reach each. Empty is anyone. The API server must be among webhookFrom, which also
  # guards the gateway to the store.
  webhookFrom: []
  httpFrom: []
  # NetworkPolicy egress rules. Empty leaves egress open. They must admit the API server and DNS.
  egress: []

certManager:
  # Takes the webhook's certificate from cert-manager. Otherwise the operator issues and renews its own.
  enabled: false
  # Your own issuer, which must fill in ca.crt. By default the chart makes a CA.
  issuerRef: {}

prometheus:
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  rules:
    enabled: false
    labels: {}
    # Where docs/monitoring.md is published. Each alert links to its entry there.
    runbookUrl: ""
    # Names of alerts to leave out.
    disabled: []
    stuckAfterSeconds: 900
    runningAfterSeconds: 21600
    reviewAfterSeconds: 300
  dashboard:
    # A ConfigMap for Grafana's sidecar.
    enabled: false
    labels: {grafana_dashboard: "1"}

crds:
  # The CRDs are upgraded with the chart, and stay after an uninstall.
  install: true

watch:
  # Names or glob patterns of the namespaces to serve. Empty is all but the operator's own.
  # With names alone, the operator gets Roles in those namespaces, which must exist, and no rights elsewhere.
  namespaces: []
  # Serves the objects labelled sluice.dev/shard with this value. Empty is those with no such label.
  shard: ""

jobs:
  # The image for each language, unless a definition's spec.job names one.
  images:
    sh: docker.io/library/busybox:1.37
    bash: docker.io/library/bash:5.2
    python: docker.io/library/python:3.13-slim
    js: docker.io/library/node:22-slim
  # Pod settings that lie under every definition's spec.job, with the same fields, except stdout.
  defaults: {}

# Runs task pods and bundled servers as user and group 65532. Turn it off on OpenShift, which assigns its own.
assignUserIds: true

# Caps for each namespace. Zero is none. What is over a cap waits, and its status says why.
limits:
  # Instances that have begun and not ended. Children and exit handlers are not counted.
  runningInstances: 0
  # Attempts that run as a Job.
  taskPods: 0

nats:
  # Installs NATS with JetStream on persistent volumes, for the TaskQueues that name none of their own.
  enabled: false
  image: docker.io/library/nats:2.10-alpine
  # 1, or 3 to outlast the loss of a server. Queued tasks do not move between the two.
  replicas: 1
  # When writes reach the disk. With "always", before they are confirmed. A duration such as 2m is faster, but a power
  # failure can then lose a claim, and a task that must not repeat can run again.
  syncInterval: always
  storage:
    size: 10Gi
    # By default, the cluster's default class.
    className: ""
  # A Secret with tls.crt, tls.key and ca.crt, which makes that server require TLS.
  tlsSecret: ""
  resources:
    requests: {cpu: 50m, memory: 64Mi}
  nodeSelector: {}
  tolerations: []
  # An existing server in its place. The Secrets are in the operator's namespace.
  external:
    # nats://host:port or tls://host:port.
    url: ""
    # With username and password, token, or creds.
    credentialsSecret: ""
    # With ca.crt, and with tls.crt and tls.key for a client certificate.
    tlsSecret: ""
    # How many of its servers keep each queue, at least.
    replicas: 1
    # The most bytes in each of a queue's two streams. With 0, no limit, or 128 MiB if the account requires one.
    maxBytes: 0
    # For a server with handshake_first: begins TLS before its greeting.
    handshakeFirst: false

store:
  # An object store, for what is too large or too long-lived for etcd: s3://bucket/path, gs://bucket/path or
  # az://container/path. Give each cluster a path of its own.
  url: ""
  # For a server that is compatible with S3. Task pods must be able to reach it too.
  endpoint: ""
  # A Secret in the operator's namespace, with entries such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  # Without one the operator uses workload identity: see serviceAccount.annotations and podLabels.
  credentialsSecret: ""
  # How long a run's objects stay after its end, in d, h, m or s. Those of an instance that still exists always stay.
  keep: 90d
  # The image of the containers that move a task's files. By default, the operator's.
  helperImage: ""
  # RBAC subjects that may reach the operator's gateway to the store. What each may read there is up to their own rights.
  readers: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}]
  # In place of url: installs one SeaweedFS server on a persistent volume. The values below are for that server.
  enabled: false
  image: docker.io/chrislusf/seaweedfs:4.18
  storage:
    size: 20Gi
    # By default, the cluster's default class.
    className: ""
  resources:
    requests: {cpu: 50m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []

catalog:
  # The namespace whose labelled ConfigMaps are the catalog @default for all, after each definition's own namespace.
  namespace: ""

egress:
  # Beyond public addresses and the Services of an instance's own namespace, what may the operator call for it?
  # Addresses, CIDR ranges, and host names in which * stands for anything.
  allow: []
  # Addresses and CIDR ranges that look public and are not to be called. The default is the range of Services on GKE.
  # The ranges that the cluster's API tells are denied too. An instance's own Services and `allow` win over both.
  deny: [34.118.224.0/20]

# The operator's HTTP_PROXY, HTTPS_PROXY and NO_PROXY. The API server, NATS, mail and Services are reached directly.
proxy:
  # Such as http://proxy.corp.example:3128.
  http: ""
  https: ""
  # Domains, addresses and CIDR ranges.
  noProxy: []

ui:
  # Serves the web view in the cluster, to people who sign in by OpenID Connect, behind the Service <release>-ui.
  enabled: false
  # Where browsers reach it, such as https://sluice.corp.example. The provider must allow <url>/auth/callback.
  url: ""
  oidc:
    issuer: ""
    clientId: ""
    # A Secret in the operator's namespace, with the key clientSecret. Empty is for a public client.
    clientSecret: ""
    # Beside openid. Many providers need groups for that claim, and offline_access to renew an ID token.
    scopes: [email, profile]
  # By default each user's ID token goes to the API server, which must trust the issuer. If it cannot, turn this on.
  impersonation:
    enabled: false
    # All who may sign in, and the groups that count, each with its prefix. None may begin with system:.
    users: []
    groups: []
    usernameClaim: email
    usernamePrefix: ""
    groupsClaim: groups
    groupsPrefix: ""
  # The longest that a session lasts.
  sessionSeconds: 28800
  ingress:
    # For the host of url.
    enabled: false
    className: ""
    tlsSecret: ""
    annotations: {}
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

tracing:
  # An OTLP receiver, such as http://collector.observability:4318. Empty turns tracing off.
  endpoint: ""
  # Or grpc.
  protocol: http/protobuf
  # The share of runs to trace, of those that no caller's trace decides for.
  sampleRatio: 1
  # A Secret in the operator's namespace, whose key `headers` holds NAME=VALUE,... for the receiver.
  headersSecret: ""

# Certificates in PEM that the operator trusts beside the public ones, from a ConfigMap in its namespace.
privateCa:
  configMap: ""
  key: ca.crt

events:
  endpoint:
    # Serves POST /events/<namespace>, as plain HTTP, behind the Service <release>-events.
    enabled: false
    port: 8090
    serviceType: ClusterIP
  # How long an event waits for a step to take it, and how long a redelivery is recognised.
  holdSeconds: 3600
  # Past either of these, the endpoint answers 429 and emitted events wait: the events that one namespace has on hold,
  # and their size in all namespaces, of which one may use half. Each replica needs several times that size in memory.
  maxHeld: 10000
  maxHeldMegabytes: 64
  sink:
    # Gets the emitted and lifecycle events of every namespace that has no sink of its own.
    url: ""
    # The highest classification that it may see.
    classification: INTERNAL
    # Also an event for each task's start and end.
    taskEvents: false

# The defaults of a definition's spec.retention.
retention:
  # Created: only instances that Sluice started. All: yours too, which a GitOps tool would create and run again.
  instances: Created
  completed: {maxAgeSeconds: 604800, maxCount: 100}
  failed: {maxAgeSeconds: 2592000, maxCount: 100}
  # How long a revision stays once nothing needs it.
  revisionGraceSeconds: 300

# Compresses the state of a run while it awaits a task, which makes a commit cheaper. Release 0.1.0 cannot read such a
# state, so set this to false before a rollback to it.
deflateState: true

clusterDomain: cluster.local
logLevel: info

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}
nodeSelector: {}
tolerations: []
affinity: {}
# By default, replicas prefer different nodes.
topologySpreadConstraints: []
priorityClassName: ""
podAnnotations: {}
podLabels: {}
serviceAccount:
  # For workload identity, such as eks.amazonaws.com/role-arn.
  annotations: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
