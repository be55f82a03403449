{{- /* The operator's settings for its object store. */}}
{{- define "sluice.store" -}}
{{- $name := printf "%s-store" (include "sluice.name" .) }}
{{- $store := .Values.store }}
{{- $settings := dict "keep" $store.keep "helperImage" ($store.helperImage | default (include "sluice.image" .)) }}
{{- if and $store.enabled (or $store.url $store.endpoint $store.credentialsSecret) }}
{{- fail "store: set enabled for the chart's own server, or url, endpoint and credentialsSecret for an existing one, and not both" }}
{{- else if $store.enabled }}
{{- $endpoint := printf "http://%s.%s.svc:8333" $name .Release.Namespace }}
{{- merge $settings (dict "url" "s3://sluice" "endpoint" $endpoint "credentialsSecret" $name "bundled" true) | toJson }}
{{- else if $store.url }}
{{- merge $settings (pick $store "url" "endpoint" "credentialsSecret") | toJson }}
{{- else if or $store.endpoint $store.credentialsSecret }}
{{- fail "store: endpoint and credentialsSecret have no effect without url" }}
{{- else -}}
{}
{{- end }}
{{- end }}

{{- /*
The server's one identity. Kubernetes fills in its keys.

SeaweedFS 4.18 accepts headers that a signed URL does not cover, so whoever may write one object could have any other
copied into it. The policy forbids copying.
*/}}
{{- define "sluice.store.identities" -}}
{{- $everything := dict "Action" "s3:*" "Resource" (list "arn:aws:s3:::sluice" "arn:aws:s3:::sluice/*") }}
{{- $allow := merge (dict "Effect" "Allow") $everything }}
{{- $deny := merge (dict "Effect" "Deny" "Condition" (dict "Null" (dict "s3:x-amz-copy-source" "false"))) $everything }}
{{- $policy := dict "name" "no-copies" "content" (dict "Version" "2012-10-17" "Statement" (list $allow $deny) | toJson) }}
{{- $keys := dict "accessKey" "$(ACCESS_KEY)" "secretKey" "$(SECRET_KEY)" }}
{{- /* Admin lets the first write create the bucket. */}}
{{- $identity := dict "name" "sluice" "credentials" (list $keys) "actions" (list "Admin") "policyNames" (list $policy.name) }}
{{- dict "identities" (list $identity) "policies" (list $policy) | toJson }}
{{- end }}

{{- if .Values.store.enabled }}
{{- $name := printf "%s-store" (include "sluice.name" .) }}
{{- $labels := dict "app.kubernetes.io/name" "sluice-store" "app.kubernetes.io/instance" .Release.Name }}
{{- $metadata := dict "name" $name "namespace" .Release.Namespace "labels" $labels }}
apiVersion: v1
kind: Service
metadata: {{ toJson $metadata }}
spec:
  selector: {{ toJson $labels }}
  ports:
    - {name: s3, port: 8333, targetPort: s3}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{ toJson $metadata }}
spec:
  replicas: 1
  serviceName: {{ $name }}
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ toJson $labels }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        {{- include "sluice.serverSecurity" . | nindent 8 }}
      {{- range $field, $value := dict "imagePullSecrets" .Values.image.pullSecrets "nodeSelector" .Values.store.nodeSelector "tolerations" .Values.store.tolerations "priorityClassName" .Values.priorityClassName }}
      {{- with $value }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        - name: seaweedfs
          image: {{ .Values.store.image | quote }}
          command: [sh, -c, 'printenv IDENTITIES >/tmp/s3.json && exec weed -logtostderr server "$@"', sh]
          args:
            - -dir=/data
            {{- /* The master, the filer and the volume server have no login, so they listen on loopback alone. */}}
            - -ip=127.0.0.1
            - -ip.bind=127.0.0.1
            - -master.peers=none
            {{- /*
            The default port. Unless it is named, SeaweedFS 4.18 redirects its own parts to the master that they are
            connected to, and a race in their reconnection can leave it spinning on every core until it restarts.
            */}}
            - -master.port.grpc=19333
            - -master.telemetry=false
            {{- /* Small volumes need little free space to be compacted. The disk limits their number. */}}
            - -master.volumeSizeLimitMB=256
            - -volume.max=100000
            - -volume.preStopSeconds=0
            - -s3
            - -s3.config=/tmp/s3.json
            - -s3.ip.bind=$(POD_IP)
            - -s3.iam=false
            - -s3.port.iceberg=0
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- /* The operator makes this Secret, so that no upgrade or rendering changes it. */}}
            - name: ACCESS_KEY
              valueFrom: {secretKeyRef: {name: {{ $name }}, key: AWS_ACCESS_KEY_ID}}
            - name: SECRET_KEY
              valueFrom: {secretKeyRef: {name: {{ $name }}, key: AWS_SECRET_ACCESS_KEY}}
            - name: IDENTITIES
              value: {{ include "sluice.store.identities" . | quote }}
            - {name: WEED_MASTER_VOLUME_GROWTH_COPY_1, value: "1"}
            {{- /*
            Beside the S3 port is a gRPC port that adds identities with no login, and has no switch. It is told to
            require TLS and given no certificate, so it completes no connection.
            */}}
            - {name: WEED_GRPC_CA, value: /dev/null}
            - {name: WEED_GRPC_S3_CERT, value: /dev/null}
            - {name: WEED_GRPC_S3_KEY, value: /dev/null}
          ports:
            - {name: s3, containerPort: 8333}
          startupProbe:
            httpGet: {path: /healthz, port: s3}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 600
          livenessProbe:
            httpGet: {path: /healthz, port: s3}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson .Values.store.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
  volumeClaimTemplates:
    {{- /* The API server adds apiVersion and kind, and Argo CD would count their absence as a difference. */}}
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.store.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.store.storage.size | quote }}}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{ toJson $metadata }}
spec:
  podSelector:
    matchLabels: {{ toJson $labels }}
  policyTypes: [Ingress, Egress]
  {{- /* Task pods in any namespace bring signed URLs. The server itself calls nobody. */}}
  ingress:
    - ports: [{port: s3, protocol: TCP}]
{{- if .Values.networkPolicy.egress }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{ merge (dict "name" (print $name "-client")) $metadata | toJson }}
spec:
  podSelector:
    matchLabels:
      {{- include "sluice.selector" . | nindent 6 }}
  policyTypes: [Egress]
  egress:
    - to: [{podSelector: {matchLabels: {{ toJson $labels }}}}]
      ports: [{port: s3, protocol: TCP}]
{{- end }}
{{- end }}
{{- end }}
