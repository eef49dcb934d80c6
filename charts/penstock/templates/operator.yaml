apiVersion: apps/v1
kind: Deployment
metadata: {{- include "penstock.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels: {{- include "penstock.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "penstock.labels" . | nindent 8 }}
      {{- with .Values.operator.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "penstock.name" . }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $field, $value := pick .Values.operator "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      containers:
        - name: operator
          image: {{ include "penstock.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - operator
            - {{ printf "--worker-image=%s" (include "penstock.image" .) | quote }}
            - --worker-image-pull-policy={{ .Values.image.pullPolicy }}
            {{- range .Values.imagePullSecrets }}
            - {{ printf "--worker-image-pull-secret=%s" .name | quote }}
            {{- end }}
            - --concurrent-upgrades={{ .Values.workers.concurrentUpgrades }}
            {{- if .Values.workers.holdImage }}
            - --hold-worker-image
            {{- end }}
            {{- if .Values.namespaceScoped }}
            - --namespace-scoped
            {{- end }}
            {{- if .Values.workers.allowImageOverride }}
            - --allow-image-override
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: RUST_LOG
              value: {{ .Values.operator.logLevel | quote }}
            - name: PENSTOCK_LOG_FORMAT
              value: {{ .Values.operator.logFormat }}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 3
          resources: {{- toYaml .Values.operator.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
